"""Sums over losses, for permutation importance and its interval."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel


@kernel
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


@kernel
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


@kernel
def rank_scores(
    scores: Floats,  # (columns, rows)
    order: Ints,  # (columns, rows): each column's rows, rising
    plus: Floats,  # (rows,): a row's weight as a positive; they sum to 1
    minus: Floats,  # (rows,): as a negative; for AUC they sum to 1, else on the scale of `plus`
    precision: bool,  # average precision, not ROC AUC
    value: Floats,  # out (columns,)
    slope: Floats,  # out (columns, rows), or empty: the derivative by a row's `plus` or `minus`
) -> None:
    n_rows, negatives = scores.shape[1], 0.0
    for i in range(n_rows):
        negatives += minus[i]
    for c in range(len(scores)):
        total = plus_below = minus_below = gain = cost = tied_plus = tied_minus = 0.0
        first = 0
        for k in range(n_rows):
            i = order[c, k]
            tied_plus += plus[i]
            tied_minus += minus[i]
            if k + 1 < n_rows and scores[c, order[c, k + 1]] == scores[c, i]:
                continue
            if precision:
                hits = max(1 - plus_below, tied_plus)
                called = hits + max(negatives - minus_below, 0.0)
                score = 0.0
                if tied_plus > 0:
                    score = hits / called
                    gain += tied_plus / called
                    cost += tied_plus * score / called
                as_plus, as_minus = score + gain - cost, -cost
            else:
                score = as_plus = minus_below + tied_minus / 2
                as_minus = 1 - plus_below - tied_plus / 2
            total += tied_plus * score
            if len(slope):
                for tied in range(first, k + 1):
                    i = order[c, tied]
                    is_plus = 1.0 * (plus[i] > 0)  # a branch would be guessed wrong
                    slope[c, i] = is_plus * as_plus + (1 - is_plus) * as_minus
            plus_below += tied_plus
            minus_below += tied_minus
            first, tied_plus, tied_minus = k + 1, 0.0, 0.0
        value[c] = total


@kernel
def count_wins(plus: Floats, minus: Floats, wins: Floats) -> None:
    """For each column of two sorted sets of scores, the pairs that `plus` wins; a tie is half."""
    for c in range(len(plus)):
        below = within = total = 0
        for i in range(plus.shape[1]):
            while below < minus.shape[1] and minus[c, below] < plus[c, i]:
                below += 1
            within = max(within, below)
            while within < minus.shape[1] and minus[c, within] == plus[c, i]:
                within += 1
            total += below + within
        wins[c] = total / 2
