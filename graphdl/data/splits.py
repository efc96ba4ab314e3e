"""Which rows train, and which are held out."""

import math

import numpy as np

from graphdl._util.wording import counted
from graphdl.data.settings import DataSettings
from graphdl.errors import GraphdlError
from graphdl.graph import Array


def split_rows(rows: Array, classes: Array | None, settings: DataSettings) -> dict[str, Array]:
    """Sorted row numbers for "train", and for each of "validation" and "test" that is a fraction.

    `classes` has a class index for each of `rows`. With it, every set gets its share of every class.
    """
    fractions = {key: settings.fraction(key) for key in ("test", "validation") if settings.fraction(key)}
    # Rounding first keeps 0.07 * 100 from counting as more than 7.
    counts = {key: max(1, math.ceil(round(share * len(rows), 6))) for key, share in fractions.items()}
    order, spare = _order(len(rows), classes, settings)
    if sum(counts.values()) > spare:
        key = next(iter(counts))
        message = f"cannot hold out {sum(counts.values())} of {counted(len(rows), 'row')}"
        kept = "a row" if spare == len(rows) - 1 else "a row of every class"
        raise GraphdlError(f"{message} and keep {kept} for training", settings.span(key))
    sets, start = {}, 0
    for key, count in [*counts.items(), ("train", len(rows))]:
        sets[key] = np.sort(rows[order[start : start + count]])
        start += count
    return sets


def _order(count: int, classes: Array | None, settings: DataSettings) -> tuple[Array, int]:
    """Positions in the order that they are held out in, and how many of them may be."""
    if settings.split == "last":
        return np.arange(count)[::-1], count - 1
    shuffled = np.random.default_rng(settings.seed).permutation(count)
    if classes is None:
        return shuffled, count - 1
    # Spread each class evenly from 0 to 1, so that any stretch of the merged order holds the classes in proportion.
    by_class = np.argsort(classes[shuffled], kind="stable")
    totals = np.unique(classes, return_counts=True)[1]
    ends = np.cumsum(totals)
    ranks = np.arange(count) - np.repeat(ends - totals, totals)
    places = np.empty(count)
    places[by_class] = (ranks + 0.5) / np.repeat(totals, totals)
    places[by_class[ends - 1]] = np.inf
    return shuffled[np.argsort(places, kind="stable")], count - len(totals)


def fold_rows(rows: Array, classes: Array | None, settings: DataSettings) -> list[Array]:
    """The sorted row numbers that each fold holds out. Under `split = "last"` a first block is in none of them."""
    parts = settings.folds + (settings.split == "last")
    if parts > len(rows):
        message = f"cannot make {settings.folds:,} folds of {counted(len(rows), 'row')}"
        raise GraphdlError(message, settings.span("validation"))
    if settings.split == "last":
        return np.array_split(rows, parts)[1:]
    order = np.random.default_rng(settings.seed).permutation(len(rows))
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    return [np.sort(rows[order[fold::parts]]) for fold in range(parts)]
