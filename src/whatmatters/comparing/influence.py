"""Each row's part in the error of a permutation importance, so that two can be subtracted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine, Groups
from whatmatters.importance.donors import with_donors
from whatmatters.importance.permutation import count_repeats
from whatmatters.importance.shuffles import Shuffle
from whatmatters.source import Source
from whatmatters.statistics.metrics import Scorer
from whatmatters.statistics.moments import Moments, Tally

N_REPEATS = 10


@dataclass(frozen=True, eq=False)
class Influence:
    """For the rows that the user gave. An estimate's error is the sum of its influences."""

    values: Floats  # (groups, rows)
    unit: Ints  # rows whose influences go together
    is_judged: np.ndarray


def has_influence(source: Source) -> bool:
    """Whether its importance is a mean over shuffled rows, and those are in memory."""
    is_usual = source.sheet is None
    is_whitened = source.origin.is_surrogate and source.dependence.noise is not None
    return is_usual and not is_whitened and isinstance(source.data, Sample)


def influence_of(source: Source, groups: Groups) -> Influence:
    """From the same donors as `permutation_importance` has."""
    folds = with_donors(source).folds
    count = count_repeats(N_REPEATS, max(len(fold.data) for fold in folds), False)
    shuffle, n_rows = _Watched(source.default_loss, groups, count), len(source.original_rows.labels)
    whole = shuffle.measure(folds, source.seed)
    values, unit = np.zeros((len(groups), n_rows)), -1 - np.arange(n_rows)
    for tally, pieces in shuffle.tallies:
        rows = np.concatenate([piece.positions for piece in pieces])
        own = tally.influences(whole.mean) / whole.weight
        values += [np.bincount(rows, each, n_rows) for each in own]
        if isinstance(source.default_loss, Scorer):  # whose jackknife has blocks of its own
            unit[rows] = tally.unit
        else:
            unit[rows] = np.concatenate(
                [p.positions if p.cluster is None else p.cluster for p in pieces]
            )
    return Influence(values, np.unique_inverse(unit)[1], unit >= 0)


@dataclass(frozen=True, eq=False)
class _Watched(Shuffle):
    tallies: list[tuple[Tally, list[Sample]]] = field(default_factory=list)

    def _finish(self, tally: Tally, pieces: Sequence[tuple[Engine, Sample]]) -> Moments:
        self.tallies.append((tally, [piece for _, piece in pieces]))
        return tally.moments()
