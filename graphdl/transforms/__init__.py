"""Passes that take a graph and give a graph."""

from graphdl.transforms.autodiff import gradients
from graphdl.transforms.build import InNumPy, Types, build_program, evaluate, to_primitives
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
    "row_axis",
    "to_primitives",
]
