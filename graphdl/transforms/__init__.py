"""Passes that take a graph and give a graph."""

from graphdl.transforms.autodiff import gradients
from graphdl.transforms.build import NumPyFunction, build_program, evaluate, result_types, to_primitives
from graphdl.transforms.precision import Types
from graphdl.transforms.rows import RowInfo, Rows, analyse_rows
