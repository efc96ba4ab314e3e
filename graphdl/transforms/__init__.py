"""Passes that take a graph and give a graph."""

from graphdl.transforms.autodiff import gradients
from graphdl.transforms.build import NumPyFunction, build_program, evaluate, result_types, to_primitives
from graphdl.transforms.precision import Types
from graphdl.transforms.rows import RowInfo, Rows, analyse_rows

__all__ = [
    "NumPyFunction",
    "RowInfo",
    "Rows",
    "Types",
    "analyse_rows",
    "build_program",
    "evaluate",
    "gradients",
    "result_types",
    "to_primitives",
]
