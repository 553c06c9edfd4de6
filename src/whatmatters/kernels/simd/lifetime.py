"""Numba frees an array after its last use, and does not count a pointer into it as one."""

from typing import Any

from numba import types

from whatmatters.kernels.simd.llvm import operation


@operation(types.void)
def keep_until_here(builder: Any, *arrays: Any) -> None:
    """A kernel that points into arrays of its own making ends with this."""
