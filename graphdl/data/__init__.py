"""Sources to named columns, columns to inputs, and splits. pyarrow is imported only once a table needs it."""

from graphdl.data.dataset import Dataset
from graphdl.data.pipeline import Prepared, array_sizes, encode, prepare
from graphdl.data.preprocessing.encoding import Encoding
from graphdl.data.settings import read_settings

__all__ = ["Dataset", "Encoding", "Prepared", "array_sizes", "encode", "prepare", "read_settings"]
