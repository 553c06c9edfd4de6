"""The order of many floats. NumPy sorts values several times as fast as it sorts positions."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import pointer

_MAX_MOVES = 4  # for each value, in mending the order


def rising_order(values: Floats) -> Ints:
    """As `argsort`, for (columns, rows) of float64."""
    order, bits = np.empty(values.shape, np.int64), values.shape[1].bit_length()
    for column, keys in zip(values, order, strict=True):
        _pack(column.view(np.int64), bits, keys)
        keys.sort()
        if not _unpack(column, bits, keys):
            keys[:] = column.argsort()
    return order


@kernel
def _pack(values: Ints, bits: int, keys: Ints) -> None:
    """Keys in the floats' order, with each one's position in place of its last bits."""
    given, out = pointer(values), pointer(keys)
    for i in range(len(values)):
        out[i] = (given[i] ^ (given[i] >> 63 & (1 << 63) - 1)) >> bits << bits | i


@kernel
def _unpack(values: Floats, bits: int, keys: Ints) -> bool:
    """Leave the positions, and mend the order where the last bits decide, unless that is often."""
    order, given, moves, before = pointer(keys), pointer(values), 0, ~keys[0] >> bits
    for k in range(len(keys)):
        leading, i, at = order[k] >> bits, order[k] & (1 << bits) - 1, k
        while leading == before and at and given[order[at - 1]] > given[i]:
            order[at], at = order[at - 1], at - 1
        order[at], before, moves = i, leading, moves + k - at
        if moves > _MAX_MOVES * len(keys):
            return False
    return True
