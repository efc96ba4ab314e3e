"""Arrays that lie well in the caches."""

import math

import numpy as np

from graphdl.graph.core import Array

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_SKEW_BYTES = 1280


def aligned_zeros(shape: tuple[int, ...], dtype: str, skew: int = 0) -> Array:
    """Zeros that start on a cache line, where native code reads and writes state fastest.

    Large arrays that are read side by side each need another `skew`, or they compete for the same sets of a cache.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= _HUGE_PAGE // 4:
        # NumPy asks for huge pages from twice their size up. In one, an array falls evenly on the sets of a cache.
        skew *= _SKEW_BYTES
        raw = np.zeros(-(-(size + skew) // _HUGE_PAGE) * _HUGE_PAGE + _HUGE_PAGE, np.uint8)
        start = -raw.ctypes.data % _HUGE_PAGE + skew
    else:
        raw = np.zeros(size + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
