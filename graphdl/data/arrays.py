"""Arrays that go straight to an input: their types, their values and their classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdl.data import mapped
from graphdl.data.spelling import Label, read_label
from graphdl.data.table import Categories, CellError, NumberColumn
from graphdl.errors import GraphdlError, Span
from graphdl.graph import Array
from graphdl.graph.model import Input
from graphdl.wording import listed, quoted

STORAGE_TYPES = frozenset(map(np.dtype, ["uint8", "int32", "int64", "float32", "float64"]))
# Small enough that the flags of one stretch stay in the cache.
_STRETCH = 1 << 17


def as_array(value: Any, name: str, span: Span | None) -> Array:
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise GraphdlError(f"the data for {name} has masked values; fill them in first", span)
    try:
        return np.asarray(value)
    except ValueError:
        raise GraphdlError(f"the data for {name} is not an array: its rows differ in length", span) from None
    except (TypeError, RuntimeError) as error:
        raise GraphdlError(f"the data for {name} is not an array: {error}", span) from None


def stored(array: Array, spec: Input) -> Array:
    """The array in a storage type, and contiguous. It is copied only if it must be."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biufO":
        notes = [f"for labels, declare it `input {spec.name}: [N] of C`"] * (kind in "US")
        holds = "text" if kind in "US" else array.dtype
        raise GraphdlError(f"the input {spec.name} takes numbers, but its data holds {holds}", spec.span, notes)
    if kind == "b" or (kind, size) == ("u", 1):
        dtype = "uint8"
    elif kind == "i" or (kind == "u" and size < 8):
        dtype = "int32" if np.can_cast(array.dtype, np.int32) else "int64"
    else:
        dtype = "float32" if kind == "f" and size <= 4 else "float64"
    try:
        with np.errstate(over="ignore"):
            if mapped.is_large_and_mapped(array):
                array = array.view(np.uint8) if kind == "b" else array
                if not (array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned):
                    return mapped.converted(array, dtype)
            return np.require(array, dtype, ["C", "A"])
    except (TypeError, ValueError, OverflowError) as error:
        raise GraphdlError(f"the input {spec.name} takes numbers: {error}", spec.span) from None


def check_finite(array: Array) -> None:
    """Raises CellError with a position in the flattened array."""
    if array.dtype.kind != "f":
        return
    flat = array.reshape(-1)
    for start in range(0, flat.size, _STRETCH):
        if not (finite := np.isfinite(flat[start : start + _STRETCH])).all():
            position = start + int(finite.argmin())
            raise CellError(position, f"{flat[position]} is not a finite number")


def are_indices(array: Array, count: int) -> bool:
    return array.dtype.kind in "iub" and (not array.size or (array.min() >= 0 and int(array.max()) < count))


def array_categories(array: Array) -> Categories:
    """The categories of the flattened array, which may have no gaps."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "iu" and are_indices(flat, flat.size):
        # Counting is several times as fast as sorting.
        indices = flat.astype(np.intp, copy=False)
        occurs = np.bincount(indices) > 0
        return Categories([*np.flatnonzero(occurs).tolist()], (np.cumsum(occurs, dtype=np.int32) - 1)[indices])
    if flat.dtype.kind in "biuf":
        check_finite(flat)
        return NumberColumn(flat, None).categories()
    words = np.strings.decode(flat, errors="replace") if flat.dtype.kind == "S" else flat.astype(str)
    texts, codes = np.unique(words, return_inverse=True)
    for code, text in enumerate(texts.tolist()):
        if flat.dtype.kind == "O" and text in ("None", "nan", "<NA>"):
            rows = np.flatnonzero(codes == code)
            if gaps := [row for row in rows if not isinstance(flat[row], str)]:
                raise CellError(int(gaps[0]), "the label is missing")
    levels: dict[Label, int] = {}
    merged = [levels.setdefault(read_label(text), len(levels)) for text in texts.tolist()]
    return Categories(list(levels), np.array(merged, np.int32)[codes])


def sort_labels(labels: set[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def near_twins(labels: Sequence[Label]) -> list[Label]:
    """The first two labels that differ only in letter case or a full stop, which is often a slip in typing."""
    first: dict[str, Label] = {}
    for label in labels:
        if (other := first.setdefault(str(label).casefold().rstrip("."), label)) != label:
            return [other, label]
    return []


def present(categories: Categories, rows: Array | None) -> Array:
    """How often each level occurs in the rows."""
    codes = categories.codes if rows is None else categories.codes[rows]
    return np.bincount(codes + 1, minlength=len(categories.levels) + 1)[1:]


def recode(categories: Categories, labels: Sequence[Label] | int) -> Array:
    """Each row's position among the labels, or below a count. A gap gives -1, and any other value -2."""
    if isinstance(labels, int):
        levels = [{"False": 0, "True": 1}.get(str(level).title(), level) for level in categories.levels]
        found = [level if isinstance(level, int) and 0 <= level < labels else -2 for level in levels]
    else:
        positions: dict[Label, int] = {label: position for position, label in enumerate(labels)}
        # Spreadsheets, Python and Arrow each have their own spelling of true and false.
        truths = {str(label).lower(): at for label, at in positions.items() if str(label).lower() in ("true", "false")}
        found = [positions.get(level, truths.get(str(level).lower(), -2)) for level in categories.levels]
    return np.array([*found, -1], np.int32)[categories.codes]


def sorted_codes(categories: Categories) -> Array:
    return recode(categories, sort_labels(set(categories.levels)))


def not_a_class(spec: Input, categories: Categories, row: int, labels: Sequence[Label] | int) -> CellError:
    value = quoted(categories.levels[categories.codes[row]])
    if isinstance(labels, int):
        problem = f"{value} is not a class of {spec.name}, which takes the whole numbers 0 to {labels - 1}"
        return CellError(row, problem, f"to take the labels from the data, write `of C` in place of `of {labels}`")
    return CellError(row, f"{value} is not a class of {spec.name}", f"the classes are {listed(map(quoted, labels))}")
