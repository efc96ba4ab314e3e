"""Files saved in each format must give, for ever, the predictions that they gave when they were saved."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphdl
from graphdl import GraphdlError, storage

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("number", range(1, storage.FORMAT + 1))
def test_a_model_of_each_format_predicts_as_it_did(number, tmp_path):
    (tmp_path / "new.csv").write_text("colour,size\nred,1.5\ngreen,\nblue,24\n")
    found = graphdl.load(SAVED / f"format-{number}.safetensors").predict(tmp_path / "new.csv")
    expected = json.loads((SAVED / f"format-{number}.json").read_text())
    assert found["guess"].tolist() == expected["guess"]
    np.testing.assert_allclose(found["p"], expected["p"], rtol=1e-4)


def test_a_cut_or_a_flipped_bit_is_refused(tmp_path):
    whole, path = (SAVED / "format-1.safetensors").read_bytes(), tmp_path / "m.safetensors"
    places = [whole.index(b"fern"), len(whole) - 1, len(whole) - 100]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for content in [*flipped, *(whole[:end] for end in range(0, len(whole), 97))]:
        path.write_bytes(content)
        with pytest.raises(GraphdlError, match="is damaged"):
            graphdl.load(path)


def test_format_2_records_the_dtypes_and_format_1_has_none(tmp_path):
    assert storage.read(SAVED / "format-2.safetensors").encoding.dtypes == {"x": "float64", "kind": "int32"}
    graphdl.load(SAVED / "format-1.safetensors").save(tmp_path)
    encoding = storage.read(tmp_path).encoding
    assert (encoding.dtypes, encoding.version) == ({}, 1)
