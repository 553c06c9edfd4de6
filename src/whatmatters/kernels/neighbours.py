"""Nearest neighbours among a few hundred points, by comparing them all."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import pointer, shifted

MAX_POINTS, DIMENSIONS = 512, 8
NEIGHBOURS = 4  # with 10 as donors, null features were called twice as often


@kernel
def find_nearest(points: Floats, rows: Ints, room: Floats, best: Ints, near: Ints) -> None:
    """For each of `rows`, write its nearest others among them to `near`, (all rows, NEIGHBOURS).

    `points` is (DIMENSIONS, all rows) float32. Of equally near ones, a row takes those that follow
    it. Scratch: (DIMENSIONS, 2 * MAX_POINTS) float32 and (NEIGHBOURS, MAX_POINTS) int32.
    """
    size, cells, found = len(rows), pointer(room), pointer(best)
    for d in range(DIMENSIONS):
        for i in range(size):
            room[d, i] = room[d, size + i] = points[d, rows[i]]
    best[:] = 0x7FFFFE00
    for step in range(1, size):
        others = shifted(cells, step)
        for i in range(size):
            square = np.float32(0)
            for d in range(DIMENSIONS):
                apart = cells[2 * MAX_POINTS * d + i] - others[2 * MAX_POINTS * d + i]
                square += apart * apart
            # Such floats are in the order of their bits, the last of which can hold the step.
            key = np.int32(np.float32(square).view(np.int32) & -MAX_POINTS | step)
            for k in range(NEIGHBOURS):
                old = found[MAX_POINTS * k + i]
                found[MAX_POINTS * k + i], key = min(old, key), max(old, key)
    for i in range(size):
        for k in range(NEIGHBOURS):
            other = i + (best[k, i] & (MAX_POINTS - 1))
            near[rows[i], k] = rows[other - size * (other >= size)]
