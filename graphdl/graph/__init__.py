"""Nodes, sizes, programs and the walks over them. `dag` and `schedule` load networkx, so they are left out."""

from graphdl.graph.core import OPS, Array, Kind, Node, Op, as_node
from graphdl.graph.memory import aligned_zeros
from graphdl.graph.origin import Origin, current_origin, located
from graphdl.graph.program import Executable, Program, has_rows
from graphdl.graph.size import Dim, N, Shape, Size, bind, is_int, known, mismatch, per_row, product, show, size_names
from graphdl.graph.walk import dependents, rewrite, through_expansion, variables, walk, with_expansion
