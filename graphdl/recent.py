"""What was lately worked out from a model's text, so that fitting one model many times builds its graphs once."""

from collections.abc import Callable, Collection, Hashable
from functools import lru_cache
from typing import Any, TypeVar

from graphdl.graph import Node, walk, with_expansion

_T = TypeVar("_T")

_MOST_KEPT = 64
# A larger model is not worth its memory once it has gone: its own work outweighs building it.
MOST_CHARACTERS = 20_000
_MOST_NODES = 3000


def remembered(make: Callable[[], _T], *key: Hashable, is_kept: Callable[[_T], bool]) -> _T:
    """The key, with the code of `make`, must determine the result. That is shared: it holds no parameters or rows."""
    shelf: dict[Hashable, _T] = _shelf(make.__code__, hash(key))
    if key in shelf:
        return shelf[key]
    made = make()
    return shelf.setdefault(key, made) if is_kept(made) else made


def derived(make: Callable[[], _T], roots: Collection[Node], *key: Hashable) -> _T:
    """What follows from some nodes, and the rest of a key."""
    return remembered(make, *roots, *key, is_kept=lambda _: is_small(roots))


def is_small(roots: Collection[Node]) -> bool:
    return len(walk(roots, with_expansion)) <= _MOST_NODES


@lru_cache(_MOST_KEPT)
def _shelf(*_: Hashable) -> dict[Hashable, Any]:
    """It is found by a hash, since a key would keep its nodes alive even if its result were not kept."""
    return {}
