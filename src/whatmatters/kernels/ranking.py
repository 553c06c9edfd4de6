"""Metrics of the scores' order: AUC, average precision, concordance and NDCG."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.simd.scalar import pointer, short_loop

_MAX_MOVES = 4  # for each value, in mending the order


def rising_order(values: Floats) -> Ints:
    """As `argsort` of float64 (columns, rows), but by sorting values, which NumPy does faster."""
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


@inline
def _run_end(scores: Floats, order: Ints, first: int) -> int:
    """Where the run of scores that are tied with the one at `first` ends."""
    stop = first + 1
    while stop < len(order) and scores[order[stop]] == scores[order[first]]:
        stop += 1
    return stop


@inline
def _wins(tree: Floats, key: int, event: float, later: float) -> float:
    """The weight of the pairs that a row wins, if the rows in the tree score lower than it."""
    sooner, k = 0.0, key
    while k > 0:
        sooner, k = sooner + tree[k, 0], k & (k - 1)
    k = len(tree) - 2 - key
    while k > 0:
        later, k = later - tree[k, 1], k & (k - 1)
    return sooner + event * later


@kernel
def concordant(
    scores: Floats,  # (columns, rows), which should rise with `key`
    order: Ints,  # that sorts each column
    key: Ints,  # (rows,) from 0; a pair counts if the row with the lower key is an event
    event: Floats,  # (rows,) 0 or 1
    weight: Floats,
    later: Floats,  # (rows,) the weight of the rows with a higher key
    wins: Floats,  # out (columns, rows): the weight of the partners in order; a tie counts half
) -> None:
    # Two Fenwick trees: of the events by rising key, and of all the rows by falling key.
    size = key.max() + 1
    tree = np.empty((size + 1, 2))
    for c in range(len(scores)):
        tree[:] = 0
        first = 0
        while first < len(key):
            stop = _run_end(scores[c], order[c], first)
            for i in order[c, first:stop]:
                wins[c, i] = _wins(tree, key[i], event[i], later[i])
            for i in order[c, first:stop]:
                for side, k in enumerate((key[i] + 1, size - key[i])):
                    while k <= size:
                        tree[k, side] += weight[i] * max(side, event[i])
                        k += k & -k
            if stop > first + 1:
                for i in order[c, first:stop]:
                    wins[c, i] = (wins[c, i] + _wins(tree, key[i], event[i], later[i])) / 2
            first = stop


@kernel
def discounts(
    scores: Floats,  # (columns, rows), the best lowest
    order: Ints,  # that sorts each column
    query: Ints,  # (rows,) from 0
    summed: Floats,  # the discounts of the first 0, 1, 2, ... places
    found: Floats,  # out (columns, rows): each row's discount in its query, shared among ties
) -> None:
    placed, before = np.empty((2, query.max() + 1), np.int64)
    for c in range(len(scores)):
        placed[:] = 0
        first = 0
        while first < len(query):
            stop = _run_end(scores[c], order[c], first)
            for i in order[c, first:stop]:
                before[query[i]] = placed[query[i]]
            for i in order[c, first:stop]:
                placed[query[i]] += 1
            for i in order[c, first:stop]:
                start, end = before[query[i]], placed[query[i]]
                found[c, i] = (summed[end] - summed[start]) / (end - start)
            first = stop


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
    # Rows are fetched and put back in loops of their own, where many reads can be under way.
    signed, ordered = plus - minus, np.empty(n_rows)
    weights, slopes = np.empty(n_rows), np.empty(n_rows)
    for c in range(len(scores)):
        for k in range(n_rows):
            row = np.uint64(order[c, k])
            weights[k], ordered[k] = signed[row], scores[c, row]
        total = plus_below = minus_below = gain = cost = tied_plus = tied_minus = 0.0
        first = 0
        for k in range(n_rows):
            tied_plus += max(weights[k], 0.0)
            tied_minus += max(-weights[k], 0.0)
            if k + 1 < n_rows and ordered[k + 1] == ordered[k]:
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
            for tied in range(first, k + 1):
                short_loop()
                is_plus = 1.0 * (weights[tied] > 0)  # a branch would be guessed wrong
                slopes[tied] = is_plus * as_plus + (1 - is_plus) * as_minus
            plus_below += tied_plus
            minus_below += tied_minus
            first, tied_plus, tied_minus = k + 1, 0.0, 0.0
        value[c] = total
        for k in range(n_rows * (len(slope) > 0)):
            slope[c, np.uint64(order[c, k])] = slopes[k]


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
