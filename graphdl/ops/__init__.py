"""Every op's record, by family. Importing this package fills `graphdl.graph.OPS`."""

from graphdl.ops import (
    activations,
    arithmetic,
    augment,
    casts,
    control,
    host,
    images,
    layers,
    leaves,
    linalg,
    losses,
    metrics,
    random,
    reductions,
    shapes,
    statistics,
    structural,
)
from graphdl.ops.define import EXAMPLE_SHAPES
from graphdl.ops.leaves import Role, variable

__all__ = [
    "EXAMPLE_SHAPES",
    "Role",
    "activations",
    "arithmetic",
    "augment",
    "casts",
    "control",
    "host",
    "images",
    "layers",
    "leaves",
    "linalg",
    "losses",
    "metrics",
    "random",
    "reductions",
    "shapes",
    "statistics",
    "structural",
    "variable",
]
