"""LRU cache of graphs and programs, so that models from one text build them once.

Cached values are shared between models, so they must hold no parameters and no data.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from graphdl.graph.core import Node
from graphdl.graph.walk import walk, with_expansion

_T = TypeVar("_T")
_MOST_ENTRIES = 64
# A larger model is not worth its memory once it has gone: its own work outweighs building it.
MOST_CHARACTERS = 20_000
_MOST_NODES = 3000

_entries: OrderedDict[Hashable, Any] = OrderedDict()
_MISSING: Any = object()


def cached(key: Hashable, make: Callable[[], _T], is_kept: Callable[[_T], bool]) -> _T:
    """The result of `make`, which the key must determine. It is stored only if it `is_kept`."""
    # Each of these calls is atomic. A lock would be left held in a child that is forked at the wrong moment.
    value: _T = _entries.pop(key, _MISSING)
    if value is _MISSING and not is_kept(value := make()):
        return value
    _entries[key] = value
    if len(_entries) > _MOST_ENTRIES:
        _entries.popitem(last=False)
    return value


def derived(name: str, make: Callable[[], _T], roots: Collection[Node], *key: Hashable) -> _T:
    """The cached result of the analysis called `name`, which the roots and the rest of the key determine."""
    return cached((name, *roots, *key), make, lambda _: is_small(roots))


def is_small(roots: Collection[Node]) -> bool:
    return len(walk(roots, with_expansion)) <= _MOST_NODES
