"""Sums over losses, for permutation importance and its interval."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.deferred import deferred


@deferred(lambda losses, *_: 1.5e-6 * losses.size)
def add_rises(
    losses: Floats,  # (groups, rows, repeats)
    base: Floats,  # (rows,)
    weight: Floats,  # (rows,)
    index: Ints,  # (groups or 1, rows, repeats), or empty where there are no donors
    start: int,  # the first donor that `given` has room for
    n_rows: int,  # where the donors wrap round
    taken: Floats,  # out (groups, rows): weighted rises by recipient
    given: Floats,  # out (groups, room): by donor
    repeats: Floats,  # out (groups, repeats): by repeat
    squares: Floats,  # out (groups,)
) -> None:
    # Unsigned positions spare each access Numba's test for a negative one.
    n_repeats = np.uint64(losses.shape[2])
    for g in range(losses.shape[0]):
        h = min(g, len(index) - 1)
        for i in range(losses.shape[1]):
            before, w, total, square = base[i], weight[i], 0.0, 0.0
            for r in range(n_repeats):
                rise = w * (losses[g, i, r] - before)
                total += rise
                square += rise * rise
                repeats[g, r] += rise
                if h >= 0:
                    slot = index[h, i, r] - start
                    given[g, np.uint64(slot + n_rows if slot < 0 else slot)] += rise
            taken[g, i] = total
            squares[g] += square


@deferred(lambda sums, *_: 2e-6 * sums.size)
def add_powers(
    sums: Floats,  # (groups, rows)
    mass: Floats,  # (groups or 1, rows): the weight in each sum
    mean: Floats,  # (groups,)
    unit: Ints,  # (rows,): rows of one unit are summed first
    scratch: Floats,  # (2, units)
    powers: Floats,  # out (4, groups): the units' centred sums to the power 2, 3, 4; their mass²
) -> None:
    for g in range(len(sums)):
        h = min(g, len(mass) - 1)
        for k in range(scratch.shape[1]):
            scratch[0, k] = scratch[1, k] = 0.0
        for i in range(len(unit)):
            scratch[0, unit[i]] += sums[g, i] - mean[g] * mass[h, i]
            scratch[1, unit[i]] += mass[h, i]
        second = third = fourth = heavy = 0.0
        for k in range(scratch.shape[1]):
            square = scratch[0, k] * scratch[0, k]
            second += square
            third += square * scratch[0, k]
            fourth += square * square
            heavy += scratch[1, k] * scratch[1, k]
        powers[0, g], powers[1, g], powers[2, g], powers[3, g] = second, third, fourth, heavy
