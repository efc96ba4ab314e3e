"""Rows that are ready for a model."""

from dataclasses import dataclass, replace

from graphdl.graph import Array


# Not frozen, which would double the time to make one for each prediction.
@dataclass(slots=True)
class Dataset:
    """Arrays by input name: C-contiguous, in native byte order and in the declared shape, but perhaps read-only.

    Each keeps its own storage type (uint8, int32, int64, float32 or float64); classes are checked indices of an integer
    type. Inputs without a row axis are whole.
    """

    arrays: dict[str, Array]
    rows: int
    # The int64 row numbers that belong to this set, in order, so that a split copies nothing. None is all rows.
    index: Array | None = None
    # For prediction: true for each of the `rows` that has no result, as its window lacks a neighbour. None is none.
    blank: Array | None = None
    # With `data.group`: the int64 group of each row of the arrays, so a set's own are `groups[index]`
    groups: Array | None = None

    def with_rows(self, index: Array) -> "Dataset":
        """Another set of rows of the same arrays."""
        return replace(self, rows=len(index), index=index)
