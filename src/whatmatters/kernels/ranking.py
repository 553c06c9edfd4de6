"""Metrics of the scores' order that need more than two classes: concordance and NDCG."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel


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
