"""Asking an engine about rows with donated values, and tallying the losses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters import progress
from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.sample import PIECES_AT_ONCE, Sample
from whatmatters.engines import threads
from whatmatters.engines.base import Block, Engine, Groups
from whatmatters.refits import Fold
from whatmatters.statistics.losses import Loss, RowLoss
from whatmatters.statistics.metrics import Metric
from whatmatters.statistics.moments import Moments, Tally, block_losses, merge, pooled, sum_rises

BATCH_CELLS = 1 << 22  # stored predictions, or donors' positions, held at once
POOLED_ROWS = 1_000_000  # for a metric that needs all its rows together
_SCORED_CELLS = 1 << 18  # in one job, at least

# (piece, groups, repeats) -> index (groups, rows, repeats)
Donors = Callable[[Sample, Groups, range], Ints]


@dataclass(frozen=True, eq=False)
class Shuffle:
    """What to measure. Without `donors`, a row takes its values from the rows that follow it."""

    loss: Loss
    groups: Groups
    n_repeats: int
    donors: Donors | None = None

    def measure(self, folds: Sequence[Fold], seed: int | None) -> Moments:
        """The moments of all the folds' rows, put in a random order by `seed`."""
        if isinstance(self.loss, RowLoss) and not share_units(folds):
            return merge(m for fold in folds for m in fold.map(self._stream, shuffle=seed))
        size = POOLED_ROWS // len(folds)
        drawn = [Fold(fold.engine, fold.data.draw(size, seed or 0)) for fold in folds]
        return self._pool([p for fold in drawn for p in fold.map(lambda *p: p, shuffle=seed)])

    def _stream(self, engine: Engine, piece: Sample) -> Moments:
        """A mean over rows: each block is folded as it comes."""
        n_rows, n_repeats = len(piece), self._count(len(piece))
        tally = Tally(self.loss, *pooled([piece]), len(self.groups), n_repeats)
        # Shifts serve all the groups at once, and need a quarter of the room of predictions.
        width = None if self.donors else len(self.groups)
        for chosen, run in batches(len(self.groups), n_repeats, -(-n_rows // 4), width):
            index = self._index(piece, chosen, run)
            if self.donors or piece.weight is not None:
                tally.count_donors(chosen, index)
            else:
                tally.given += run.stop - run.start
            fold = self._fold(tally, index, run)
            table, groups = piece.table, self.groups[chosen]
            for some, rows, start, base, sums in engine.swap(
                table, table, index, groups, self.loss.scale, fold
            ):
                first, last, _ = some.indices(len(groups))
                tally.base[rows] = base
                tally.add(slice(chosen.start + first, chosen.start + last), rows, run, start, sums)
        return self._finish(tally, [(engine, piece)])

    def _fold(self, tally: Tally, index: Ints, run: slice) -> Callable[[Block], tuple[Any, ...]]:
        loss, n_rows = self.loss, len(tally.weight)
        assert isinstance(loss, RowLoss)

        def fold(block: Block) -> tuple[Any, ...]:
            rows = block.rows
            losses, base = block_losses(loss, tally.y[:, rows], block.base, block.values)
            donors = index[block.groups if len(index) > 1 else slice(None), rows]
            start, room = (0, n_rows) if self.donors else (int(donors[0, 0, 0]), sum(donors.shape))
            window = range(start, start + min(room, n_rows))
            sums = sum_rises(losses, base, tally.scaled[rows], donors, window, n_rows)
            return block.groups, rows, start, base, sums

        return fold

    def _pool(self, pieces: Sequence[tuple[Engine, Sample]]) -> Moments:
        """Any other metric: a few groups at a time, on the rows of all the pieces together."""
        samples, scale = [piece for _, piece in pieces], self.loss.scale
        n_repeats = self._count(max(map(len, samples)))
        tally = Tally(self.loss, *pooled(samples), len(self.groups), n_repeats)
        engine, starts = pieces[0][0], np.cumsum([0, *map(len, samples)]).tolist()
        bases = engine.in_pieces(lambda piece: piece[0].predict(piece[1].table, scale), pieces)
        base = np.concatenate(list(bases), axis=1)
        n_threads = engine.n_threads if isinstance(self.loss, Metric) else 1
        # Each batch goes through the trees anew, so they are larger than others.
        jobs = list(batches(len(self.groups), n_repeats, base.size, more=4))
        room = np.empty((len(base), jobs[0][0].stop, starts[-1], jobs[0][1].stop))
        for chosen, run in progress.track(jobs, len(jobs), "Scoring"):
            if self.donors or not chosen.start:  # shifts are the same for every group
                indexes = [self._index(sample, chosen, run) for sample in samples]
                index = np.concatenate([i + at for i, at in zip(indexes, starts, strict=False)], 1)
                tally.count_donors(chosen if self.donors else slice(None), index)
            groups = self.groups[chosen]
            values = room[:, : len(groups), :, : index.shape[2]]
            places = np.split(values, starts[1:-1], axis=2)
            parts = list(zip(pieces, indexes, places, strict=True))
            list(engine.in_pieces(partial(_store, groups, scale), parts))
            take_in = partial(_take_in, tally, chosen.start, run, base, values, index)
            runs = threads.spans(len(groups), _SCORED_CELLS // values[:, 0].size)
            list(threads.run(take_in, runs, n_threads, "Scoring", PIECES_AT_ONCE))
        return self._finish(tally, pieces)

    def _count(self, n_rows: int) -> int:
        """Shifts run out once every other row has donated."""
        return self.n_repeats if self.donors else max(1, min(self.n_repeats, n_rows - 1))

    def _index(self, piece: Sample, chosen: slice, run: slice) -> Ints:
        if self.donors:
            index = self.donors(piece, self.groups[chosen], range(run.start, run.stop))
            return np.ascontiguousarray(index, np.intp)
        n_rows = len(piece)
        shifts = 1 + np.arange(run.start, run.stop) % max(1, n_rows - 1)
        index = np.arange(n_rows)[None, :, None] + shifts
        index[:, n_rows - shifts.max() :] %= n_rows
        return index

    def _finish(self, tally: Tally, pieces: Sequence[tuple[Engine, Sample]]) -> Moments:
        """The moments, having asked whether a loss that stood still hid moving predictions."""
        moments = tally.moments()
        changed = moments.changed | all(len(piece) == 1 for _, piece in pieces)  # no way to tell
        if not self.loss.is_squared:
            for engine, piece in pieces:
                changed[~changed] = self._moves(engine, piece, np.flatnonzero(~changed))
        return replace(moments, changed=changed)

    def _moves(self, engine: Engine, piece: Sample, which: Ints) -> Bools:
        still = replace(self, groups=[self.groups[g] for g in which])
        moves = np.zeros(len(which), bool)

        def fold(block: Block) -> tuple[slice, Bools]:
            return block.groups, (block.values != block.base[:, None, :, None]).any(axis=(0, 2, 3))

        width = None if self.donors else len(which)
        for chosen, run in batches(len(which), self._count(len(piece)), len(piece), width):
            index, groups = still._index(piece, chosen, run), still.groups[chosen]
            for some, moved in engine.swap(
                piece.table, piece.table, index, groups, "response", fold
            ):
                moves[chosen][some] |= moved
        return moves


def _store(groups: Groups, scale: str, part: tuple[tuple[Engine, Sample], Ints, Floats]) -> None:
    (engine, piece), index, out = part
    engine.swapped(piece.table, piece.table, index, groups, scale, out)


def _take_in(
    tally: Tally, first: int, run: slice, base: Floats, values: Floats, index: Ints, some: slice
) -> None:
    groups = slice(first + some.start, first + some.stop)
    tally.add_stored(groups, run, base, values[:, some], index[some] if len(index) > 1 else index)


def share_units(folds: Sequence[Fold]) -> bool:
    """Whether a cluster, or a row that is held out again, is in two folds, which cannot merge."""
    clusters = [fold.data.cluster for fold in folds if isinstance(fold.data, Sample)]
    units = [np.unique(each) for each in clusters if each is not None and folds[1:]]
    return bool(units) and len(np.unique(np.concatenate(units))) < sum(map(len, units))


def batches(
    n_groups: int, n_repeats: int, cells: int, width: int | None = None, more: int = 1
) -> Iterator[tuple[slice, slice]]:
    """Runs of groups and repeats that fit in memory, if each pair of them takes `cells`.

    A run has `more` times as many groups as that allows.
    """
    length = min(n_repeats, max(1, BATCH_CELLS // cells))
    width = width or max(1, more * BATCH_CELLS // (cells * length))
    for r in range(0, n_repeats, length):
        for g in range(0, n_groups, width):
            yield slice(g, min(g + width, n_groups)), slice(r, min(r + length, n_repeats))
