"""Text keeps its spelling and integers keep their digits, whatever the source."""

import json
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphdl
from graphdl.data.readers import csv_file, typed_csv
from graphdl.errors import GraphdlError
from graphdl.graph import N, Size
from graphdl.graph.model import Input

pd = pytest.importorskip("pandas")

X = Input("x", (N,))
Y = Input("y", (N,), "C")
BOTH = Input("x", (N, Size.named("F")), columns=("a", "b"))
IDS = [2**60 + 1, 2**60 + 2, -(2**60) - 3, 5]
TEXT_FILES = ["csv", "large csv", "xlsx"]
TYPED_TABLES = ["parquet", "jsonl", "long jsonl", "json", "pandas", "pandas objects", "arrow", "records"]
TABLES = [*TEXT_FILES, *TYPED_TABLES]


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Columns of Python values as a source of some kind. None is a gap."""

    def make(kind, **columns):
        count = len(next(iter(columns.values())))
        columns |= {"row": list(range(count))[::-1], "half": [0.5] * count}
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        path = tmp_path / f"t.{kind.split()[-1]}"
        if kind.endswith("csv"):
            lines = [columns, *(["" if cell is None else cell for cell in row.values()] for row in rows)]
            path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
            monkeypatch.setattr(csv_file, "_TYPED_FROM_BYTES", 1 if kind == "large csv" else 10**9)
            monkeypatch.setattr(typed_csv, "_BLOCK_BYTES", 20)
        elif kind == "xlsx":
            with pytest.importorskip("xlsxwriter").Workbook(path) as book:
                sheet = book.add_worksheet()
                for at, cells in enumerate([columns, *(row.values() for row in rows)]):
                    # A spreadsheet can hold a long integer only as text.
                    sheet.write_row(at, 0, [str(x) if type(x) is int and abs(x) > 10**15 else x for x in cells])
        elif kind == "parquet":
            pq.write_table(pa.table(columns), path)
        elif kind.endswith("jsonl"):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            monkeypatch.setattr("graphdl.data.readers.json_file._SAMPLE_LINES", 1 if kind == "long jsonl" else 10**9)
        elif kind == "json":
            path.write_text(json.dumps(rows))
        elif kind == "pandas":
            return pd.DataFrame({name: pd.array(cells) for name, cells in columns.items()})
        elif kind == "pandas objects":
            return pd.DataFrame(columns, dtype=object)
        else:
            return pa.table(columns) if kind == "arrow" else rows
        return path

    return make


def labels_by_row(model, given):
    prepared = model.fit(given)
    indices = prepared.train.arrays["y"][slice(None) if prepared.train.index is None else prepared.train.index]
    assert model.evaluate(given)[0].arrays["y"].tolist() == prepared.train.arrays["y"].tolist()
    return [prepared.encoding.labels["C"][index] for index in indices]


def array_of(model, given):
    array = model.fit(given).train.arrays["x"]
    assert model.encoding.dtypes["x"] == array.dtype.name
    return array.dtype.name, array.tolist()


SPELLINGS = [["2.1", "2.10", "2.2"], ["00501", "501", "7"], ["2E3", "2000", "4"], ["1", "1.0", "1.5"], ["+44", "-1"]]


@pytest.mark.parametrize("cells", SPELLINGS, ids=str)
@pytest.mark.parametrize("kind", TABLES)
def test_labels_keep_their_spelling(model, source, kind, cells):
    assert labels_by_row(model(Y), source(kind, y=cells)) == cells


@pytest.mark.parametrize("cells", [*SPELLINGS, ["1", "1.0"], ["1", "2"]], ids=str)
@pytest.mark.parametrize("make", [list, np.array, pd.Series, pd.Categorical, pa.array, lambda x: np.array(x, "S")])
def test_text_from_python_stays_text(model, make, cells):
    assert labels_by_row(model(Y), {"y": make(cells)}) == cells


def test_a_categorical_column_keeps_its_spelling(model):
    frame = pd.DataFrame({"v": pd.Categorical(["3.10", "3.9", "3.1"]), "y": [1, 2, 3]})
    for given in frame, pa.Table.from_pandas(frame):
        assert model().fit(given).encoding.names("x") == ["v=3.1", "v=3.10", "v=3.9"]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "1.0", "2.00", "-0.0"], [1, 1, 2, 0]),
        (["0.5", "1", "-2.25"], [0.5, 1, -2.25]),
        (["5.000000e-01", "1.000000e+00", "1e-05"], [0.5, 1, 1e-5]),
        ([f"{2**60 + 1}.0", f"-{2**60 + 1}"], [2**60 + 1, -(2**60) - 1]),
    ],
)
@pytest.mark.parametrize("kind", TEXT_FILES)
def test_plain_numbers_in_a_text_file_are_numbers(model, source, kind, cells, labels):
    assert list(map(repr, labels_by_row(model(Y), source(kind, y=cells)))) == list(map(repr, labels))


def test_a_decimal_comma_in_labels(model):
    assert labels_by_row(model(Y), "a;y\n1;0,5\n2;1,5\n") == [0.5, 1.5]
    assert labels_by_row(model(Y), "a;y\n1;1,1\n2;1,10\n") == ["1,1", "1,10"]


def test_true_numbers_in_a_sheet_with_no_decimal_mark_stay_numbers(model, source):
    assert labels_by_row(model(Y), source("xlsx", y=[0.25, 1.5], note=["1,234", "2,345"])) == [0.25, 1.5]


def test_folder_names_keep_their_spelling(model, tmp_path):
    from PIL import Image

    for folder, names, labels in [("a", ["01", "1", "1.0"], ["01", "1", "1.0"]), ("b", ["10", "9"], [9, 10])]:
        for name in names:
            (tmp_path / folder / name).mkdir(parents=True)
            Image.new("L", (1, 1)).save(tmp_path / folder / name / "i.png")
        assert model(Input("x", (N, 1, 1)), Y).fit(tmp_path / folder).encoding.labels == {"C": labels}


def test_text_that_spells_numbers_is_sorted_by_value(model):
    assert model(Y).fit({"y": ["b", "10", "09", "9.5"]}).encoding.labels == {"C": ["09", "9.5", "10", "b"]}


@pytest.mark.parametrize("kind", TABLES)
def test_later_data_matches_by_spelling(model, source, kind):
    model = model(Y)
    model.fit({"y": ["1", "1.0", "1.1", "1.10", "2.50"]})
    assert model.evaluate(source(kind, y=["1.0", "1"]))[0].arrays["y"].tolist() == [1, 0]
    assert model.evaluate(source(kind, y=["1.1", "1.1"]))[0].arrays["y"].tolist() == [2, 2]
    with pytest.raises(GraphdlError, match=r'"2\.5" is not a class'):
        model.evaluate(source(kind, y=["2.5", "2.5"]))


def test_numbers_and_text_match_by_value_where_that_is_unambiguous(model):
    model = model(Y)
    model.fit({"y": ["01", "2.50"]})
    assert model.evaluate({"y": [2.5, 1]})[0].arrays["y"].tolist() == [1, 0]
    model.fit({"y": [1, 2.5]})
    assert model.evaluate("a,y\n1,2.50\n2,1.0\n3,1\n")[0].arrays["y"].tolist() == [1, 0, 0]
    with pytest.raises(GraphdlError, match=r'"2\.50" is not a class'):
        model.evaluate("a,y\n1,2.50\n2,2.5\n")


def test_given_labels_keep_their_spelling(model):
    assert labels_by_row(model(Y, labels={"C": ["1.10", "1.1"]}), "a,y\n1,1.1\n2,1.10\n") == ["1.1", "1.10"]
    assert labels_by_row(model(Y, labels={"C": [2, 1, "many"]}), "a,y\n1,1.0\n2,many\n") == [1, "many"]
    assert model(Input("y", (N,), 3)).values({"y": ["02", "1.0"]}) == {"y": [2, 1]}


def test_inputs_that_share_their_classes_agree_on_the_spelling(model):
    model, text = model(Input("a", (N,), "C"), Y), "a,y\n1.0,1.0\n2.0,1.10\n"
    assert model.values(text) == {"a": [0, 2], "y": [0, 1]}
    assert model.encoding.labels == {"C": ["1.0", "1.10", "2.0"]}
    assert model.evaluate(text)[0].arrays["a"].tolist() == [0, 2]


@pytest.mark.parametrize("kind", TABLES)
def test_long_ids_with_a_gap_are_all_classes(model, source, kind):
    assert labels_by_row(model(Y), source(kind, y=[*IDS[:2], None, *IDS[2:]])) == IDS


@pytest.mark.parametrize("scale", [0, 2])
def test_decimals_keep_their_digits(model, scale):
    cells = list(map(Decimal, IDS))
    for given in pa.table({"y": pa.array(cells, pa.decimal128(30, scale))}), pd.DataFrame({"y": cells}), {"y": cells}:
        assert labels_by_row(model(Y), given) == IDS
        name = Input("x", (N,), columns=("y",))
        assert array_of(model(name), {"x": cells} if isinstance(given, dict) else given) == ("int64", IDS)
    assert labels_by_row(model(Y), pa.table({"y": [Decimal("1.10"), Decimal("2.00")]})) == [1.1, 2]


@pytest.mark.parametrize("kind", TABLES)
def test_the_dtype_of_an_input(model, source, kind):
    assert array_of(model(BOTH), source(kind, a=[1, -2], b=[3, 4])) == ("int64", [[1, 3], [-2, 4]])
    assert array_of(model(BOTH), source(kind, a=[1, -2], b=[3, 0.1])) == ("float64", [[1, 3], [-2, 0.1]])
    assert array_of(model(X), source(kind, x=[1, None, 2])) == ("float64", [1, 1.5, 2])
    assert array_of(model(X), source(kind, x=IDS)) == ("int64", IDS)
    assert array_of(model(X), source(kind, x=[1e20, 2.5])) == ("float64", [1e20, 2.5])
    if kind != "xlsx":
        assert array_of(model(X), source(kind, x=[1.0, 2.0])) == ("float64", [1, 2])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ('"1,234"\n"1,234,567"\n+5', ("int64", [1234, 1234567, 5])),
        ("1\n１．５", ("float64", [1, 1.5])),
        ("1\n1e3", ("float64", [1, 1000])),
        (f'"{2**60 + 1:,}"\n−7', ("int64", [2**60 + 1, -7])),
        (f"{2**60 + 1}.0\n7.0", ("int64", [2**60 + 1, 7])),
        ("602214076000000000000000\n123456789012345680\n0.5", ("float64", [6.02214076e23, 1.2345678901234568e17, 0.5])),
    ],
)
def test_other_ways_to_write_a_number(model, cells, expected):
    assert array_of(model(X, separator=",", decimal="."), f"x\n{cells}\n") == expected


@pytest.mark.parametrize("kind", TABLES)
def test_a_gap_costs_long_integers_no_digit(model, source, kind):
    dtype, rows = array_of(model(BOTH), source(kind, a=[*IDS[:2], None], b=[None, 2, 5]))
    assert (dtype, rows) == ("int64", [[IDS[0], 4], [IDS[1], 2], [2**60, 5]])


@pytest.mark.parametrize("kind", TABLES)
def test_long_integers_beside_fractions_are_refused(model, source, kind):
    with pytest.raises(GraphdlError, match=f'column "a": {IDS[0]} would lose digits'):
        model(BOTH).fit(source(kind, a=[7, IDS[0]], b=[0.5, 1.5]))
    nanoseconds = 1_700_000_000_123_000_000
    assert array_of(model(BOTH), source(kind, a=[nanoseconds], b=[0.5])) == ("float64", [[float(nanoseconds), 0.5]])


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pd.array, pa.array, lambda x: np.array(x, object)])
def test_integers_from_python_keep_their_digits(model, make):
    assert array_of(model(X), {"x": make(IDS)}) == ("int64", IDS)


@pytest.mark.parametrize("make", [pd.array, pa.array, lambda x: pd.Series(x, dtype="Int64")])
def test_a_named_column_with_a_null_keeps_its_digits(model, make):
    model = model(Input("x", (N,), columns=("a",)), missing="drop")
    assert model.values({"a": make([None, *IDS])}) == {"x": IDS}


@pytest.mark.parametrize(
    "cells",
    [[1, 2**63 + 1], [-1, 2**63 + 1], [0.5, 2**60 + 1], [None, 2**60 + 1], np.array([1, 2**63 + 1], np.uint64)],
    ids=str,
)
def test_an_array_that_would_lose_digits_is_refused(model, cells):
    with pytest.raises(GraphdlError, match=f"the input x, row 1: {cells[1]} would lose digits"):
        model(X).fit({"x": cells})


def test_long_ids_with_a_point_in_json_keep_their_digits(model, tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"x": {each}.0}}\n' for each in IDS))
    assert array_of(model(X), tmp_path / "t.jsonl") == ("int64", IDS)


def test_ids_past_int64_are_classes(model):
    ids = [2**64 - 1, 2**64 - 2]
    frame = pd.DataFrame({"y": pd.array([*ids, None], "UInt64")})
    assert labels_by_row(model(Y), frame) == labels_by_row(model(Y), {"y": ids}) == ids
    with pytest.raises(GraphdlError, match="does not fit int64"):
        model(Input("x", (N,), columns=("y",))).fit(frame)


def test_integers_in_the_model_file_keep_their_digits():
    arrays = graphdl.loads(f"input x: [N]\ndata {{ train = {{x: {IDS}}} }}").prepare().train.arrays
    assert arrays["x"].tolist() == IDS


@pytest.mark.parametrize("kind", TABLES)
def test_a_long_marker_marks_only_itself(model, source, kind):
    assert labels_by_row(model(Y, missing_values=[IDS[0]]), source(kind, y=IDS)) == IDS[1:]
    assert model(X, missing_values=[IDS[0]], missing="drop").values(source(kind, x=IDS)) == {"x": IDS[1:]}


def tables_of(array):
    """A vector as the column `a` of each kind of typed table."""
    frame = pd.DataFrame({"a": array})
    return [frame, frame.convert_dtypes(), pa.table({"a": array}), {"a": array}, [{"a": cell} for cell in array]]


@pytest.mark.parametrize("kind", range(5))
def test_float32_columns(model, kind):
    given = tables_of(np.array([0.1, -999.9, np.nan, 0.1, 0.7], np.float32))[kind]
    dtype, values = array_of(model(Input("x", (N,), columns=("a",)), missing_values=[-999.9]), given)
    assert (dtype, values) == ("float32", np.array([0.1, 0.1, 0.1, 0.1, 0.7], np.float32).tolist())
    assert labels_by_row(model(Input("y", (N,), "C", ("a",)), missing_values=[-999.9]), given) == [0.1, 0.1, 0.7]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_float_labels_have_their_shortest_digits(model, dtype):
    array = np.array([0.1, 2], dtype)
    frame = pd.DataFrame({"y": array})
    for given in {"y": array}, frame, pa.table({"y": array}):
        assert labels_by_row(model(Y), given) == [0.1, 2]


def test_narrow_columns_stay_narrow_only_among_their_own_kind(model):
    def dtype_of(a, b):
        return array_of(model(BOTH), pd.DataFrame({"a": np.ones(2, a), "b": np.ones(2, b)}))[0]

    assert [dtype_of("u1", "u1"), dtype_of("u1", "i2"), dtype_of("f4", "i8")] == ["uint8", "int64", "float64"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_durations_are_seconds(model, tmp_path, unit):
    array = np.array([1500, "NaT", 90_000], "m8[ms]").astype(f"m8[{unit}]")
    pq.write_table(pa.table({"a": array}), tmp_path / "t.parquet")
    lengths = [timedelta(seconds=1.5), None, timedelta(minutes=1.5)]
    others = [tmp_path / "t.parquet", [{"a": each} for each in lengths], pd.DataFrame({"a": lengths}, dtype=object)]
    for given in *tables_of(array), *others:
        assert model(Input("x", (N,), columns=("a",)), missing="drop").values(given) == {"x": [1.5, 90]}
    assert model(X).values({"x": array[::2]}) == model(X).values({"x": lengths[::2]}) == {"x": [1.5, 90]}


def test_durations_in_a_workbook_are_seconds(model, tmp_path):
    with pytest.importorskip("xlsxwriter").Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "x")
        sheet.write_column(1, 0, [0.5, 1.25], book.add_format({"num_format": "[h]:mm:ss"}))
    assert model(X).values(tmp_path / "t.xlsx") == {"x": [12 * 3600, 30 * 3600]}


@pytest.mark.parametrize("declared", ["[N] of C", '[N, F] from "version"'])
def test_a_typed_number_that_two_labels_spell_is_refused(declared):
    pandas = pytest.importorskip("pandas")
    model = graphdl.loads(f'input version: {declared}; output z = 1.0 * version; data {{ categorical = ["version"] }}')
    model.fit(pandas.DataFrame({"version": ["1.1", "1.10", "1.2"]}))
    assert len(model.predict(pandas.DataFrame({"version": [1.2]}))["z"]) == 1
    for given in [pandas.DataFrame({"version": [1.2, 1.1]})] + [{"version": [1.2, 1.1]}] * ("of" in declared):
        with pytest.raises(graphdl.GraphdlError, match=r'1.1 may be any of "1.1", "1.10"'):
            model.predict(given)
