from pathlib import Path

import pytest

from graphdl.data import encode, prepare
from graphdl.graph import N, Size
from graphdl.graph.model import Columns, Header, Input, Setting


class Model:
    """Declarations for a test. By default they are `x: [N, F] from rest` and the target `y: [N]`.

    Gaps are filled unless `missing` is given, so that an array has the columns of its file and no others.
    """

    def __init__(self, folder, *inputs, y="y", classes=None, **settings):
        rest = Input("x", (N, Size.named("F")), columns=Columns.REST)
        inputs = inputs or (rest, Input("y", (N,), classes, None if y == "y" else (y,)))
        settings = {"missing": "fill", **settings}
        data = {key: value if isinstance(value, Setting) else Setting(value) for key, value in settings.items()}
        self.header = Header({spec.name: spec for spec in inputs}, data, {})
        self.folder = folder
        self.encoding = None

    def file(self, source, name):
        """Text or bytes become a file. Any other source stays as it is."""
        if not isinstance(source, str | bytes):
            return source
        (self.folder / name).write_bytes(source.encode() if isinstance(source, str) else source)
        return self.folder / name

    def fit(self, source=None, **options):
        targets = {"y"} & self.header.inputs.keys()
        prepared = prepare(self.header, targets, self.folder, source=self.file(source, "t.csv"), **options)
        self.encoding = prepared.encoding
        return prepared

    def values(self, source=None):
        """The training rows of every input, as lists."""
        train = self.fit(source).train
        rows = slice(None) if train.index is None else train.index
        return {name: array[rows].tolist() for name, array in train.arrays.items()}

    def predict(self, source):
        dataset, self.notices = encode(self.file(source, "new.csv"), self.header, self.encoding, ["x"], keep_rows=True)
        assert dataset.index is None
        return dataset.arrays["x"]

    def evaluate(self, source):
        return encode(self.file(source, "new.csv"), self.header, self.encoding, self.header.inputs, keep_rows=False)


@pytest.fixture
def model(tmp_path):
    return lambda *inputs, **settings: Model(tmp_path, *inputs, **settings)


@pytest.fixture
def public():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return folder
