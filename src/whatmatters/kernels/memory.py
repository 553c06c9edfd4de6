"""Arrays as the kernels want them."""

import math
from typing import Any

import numpy as np

from whatmatters.arrays import Array


def aligned(shape: int | tuple[int, ...], dtype: Any = float, *, clear: bool = True) -> Array:
    """Zeros that start on a cache line, since a vector across two lines costs double."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = (np.zeros if clear else np.empty)(size + 64, np.uint8)
    skip = -memory.__array_interface__["data"][0] % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


def plain(array: Any, dtype: Any) -> Array:
    """One type and layout, whoever made the array, so that a kernel compiles once."""
    return np.require(array, dtype, ("C", "A", "W"))
