"""All the segments of some rows in one pass of the engine, which costs much for each call.

The segments are laid end to end, each followed by its own first rows again. A row's donors are
then simply the rows after it, which is also the engines' quickest case.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.arrays import Bools, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine
from whatmatters.importance.permutation.shuffles import BATCH_CELLS, Shuffle
from whatmatters.importance.segments import Segments
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.moments import Moments, Tally

_FEW_REPEATS = 32  # with more, the cost of a call no longer counts

# The last layout of each table, so that an engine can remember its work on it.
_laid_out = WeakKeyDictionary[Table, tuple[Ints, Table]]()


def can_go_together(shuffle: Shuffle, sample: Sample) -> bool:
    is_plain = isinstance(shuffle.loss, RowLoss) and shuffle.donors is None
    is_small = sample.n_pieces == 1 and len(sample) * shuffle.n_repeats <= 4 * BATCH_CELLS
    return is_plain and is_small and shuffle.n_repeats <= _FEW_REPEATS


def measure_together(
    shuffle: Shuffle,
    engine: Engine,
    sample: Sample,
    by: Segments,
    parts: Mapping[int, Ints],
    seed: int,
) -> dict[int, Moments]:
    """What `shuffle.measure` gives for each of the `parts` of the rows."""
    n_repeats, n_groups = shuffle.n_repeats, len(shuffle.groups)
    shuffled = [np.random.default_rng(seed).permutation(rows) for rows in parts.values()]
    order = np.concatenate([np.resize(rows, len(rows) + n_repeats) for rows in shuffled])
    if sample.table not in _laid_out or not np.array_equal(_laid_out[sample.table][0], order):
        _laid_out[sample.table] = order, sample.table.take(order)
    table, index = _laid_out[sample.table][1], _next_rows(len(order), n_repeats)
    sizes = np.array([len(rows) for rows in shuffled])
    cut = partial(_cut, (sizes + n_repeats).cumsum() - sizes - n_repeats, sizes)

    tallies, folds = [], []
    for code, rows in zip(parts, shuffled, strict=True):
        beside: list[Any] = [sample.y, sample.weight, by.clusters(code, sample.cluster)]
        y, weight, cluster = beside = [v if v is None else v[..., rows] for v in beside]
        own = _next_rows(len(rows), min(n_repeats, len(rows) - 1))
        tallies.append(tally := Tally(shuffle.loss, y, weight, cluster, n_groups, own.shape[2]))
        if weight is None:
            tally.given += own.shape[2]
        else:
            tally.count_donors(slice(None), own)
        folds.append(shuffle._fold(tally, own, slice(None)))

    def fold(block: Block) -> list[tuple[int, Any]]:
        return [(k, folds[k](part)) for k, part in cut(block)]

    for results in engine.swap(table, table, index, shuffle.groups, shuffle.loss.scale, fold):
        for k, (groups, rows, start, base, sums) in results:
            tallies[k].base[rows] = base
            tallies[k].add(groups, rows, slice(None), start, sums)
    moments = [tally.moments() for tally in tallies]

    def moves(block: Block) -> list[tuple[int, slice, Bools]]:
        differ = ((k, part.values != part.base[:, None, :, None]) for k, part in cut(block))
        return [(k, block.groups, each.any(axis=(0, 2, 3))) for k, each in differ]

    changed = np.array([own.changed for own in moments])
    still = np.flatnonzero(~changed.all(axis=0))
    if len(still) and not shuffle.loss.is_squared:  # such a loss can hide moving predictions
        asked = [shuffle.groups[g] for g in still.tolist()]
        for found in engine.swap(table, table, index, asked, "response", moves):
            for k, groups, moved in found:
                changed[k, still[groups]] |= moved
    return {code: replace(moments[k], changed=changed[k]) for k, code in enumerate(parts)}


def _next_rows(n_rows: int, n_repeats: int) -> Ints:
    index = np.arange(n_rows)[None, :, None] + np.arange(1, n_repeats + 1)
    index[:, n_rows - n_repeats :] %= n_rows
    return index


def _cut(starts: Ints, sizes: Ints, block: Block) -> Iterator[tuple[int, Block]]:
    """Each segment's part of the block, with its rows counted from the segment's first."""
    top = block.rows.start or 0
    firsts, stops = starts.clip(min=top), (starts + sizes).clip(max=top + block.base.shape[1])
    for k in np.flatnonzero(firsts < stops).tolist():
        here = slice(firsts[k] - top, stops[k] - top)
        rows = slice(firsts[k] - starts[k], stops[k] - starts[k])
        values = block.values[:, :, here, : sizes[k] - 1]
        yield k, Block(rows, block.groups, block.base[:, here], values)
