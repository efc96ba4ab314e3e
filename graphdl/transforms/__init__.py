"""Passes that take a graph and give a graph."""

from graphdl.transforms.autodiff import gradients
from graphdl.transforms.build import InNumPy, build_program, evaluate, result_types, to_primitives
from graphdl.transforms.precision import Types
from graphdl.transforms.rows import RowInfo, Rows, analyse_rows, row_axis

__all__ = [
    "InNumPy",
    "RowInfo",
    "Rows",
    "Types",
    "analyse_rows",
    "build_program",
    "evaluate",
    "gradients",
    "result_types",
    "row_axis",
    "to_primitives",
]
