"""What was lately worked out from a model's text, so that fitting one model many times builds its graphs once."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from time import thread_time
from typing import Any, TypeVar

_T = TypeVar("_T")

_MOST_KEPT = 64
# What takes longer to make is too large to keep after its model has gone.
_MOST_SECONDS = 0.05


def remembered(make: Callable[[], _T], *key: Hashable) -> _T:
    """The key, with the code of `make`, must determine the result. That is shared: it holds no parameters or rows."""
    shelf: dict[Hashable, _T] = _shelf(make.__code__, hash(key))
    if key not in shelf:
        began, made = thread_time(), make()
        return shelf.setdefault(key, made) if thread_time() - began < _MOST_SECONDS else made
    return shelf[key]


@lru_cache(_MOST_KEPT)
def _shelf(*_: Hashable) -> dict[Hashable, Any]:
    """It is found by a hash, since a key would keep its nodes alive even if its result were not kept."""
    return {}
