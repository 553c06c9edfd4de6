"""One model's importance or fit less another's: row by row where they share rows, or unpaired."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine, Groups
from whatmatters.importance.donors import with_donors
from whatmatters.importance.judging import effect_sizes
from whatmatters.importance.permutation import count_repeats
from whatmatters.importance.shuffles import Shuffle, batches
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL, Estimate, holm
from whatmatters.statistics.metrics import Scorer
from whatmatters.statistics.moments import Moments, Tally, of_means
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.surrogate.folds import joined_groups

_COLUMNS = ["feature", "model", "other", "difference", "low", "high", "differs", "paired"]

_Z = 1.96
_TRAINING_CAP = 1.1  # the most that a row moves a difference by training, over that by testing
_FREEDOM = 20  # degrees, assumed for an unpaired difference, since the tables do not hold them
_N_REPEATS = 10


def differences(sources: Mapping[str, Source], tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """For each pair of models and each feature that both have. `tables` go by feature."""
    features = list(dict.fromkeys(name for table in tables.values() for name in table.index))
    n_rows = max(len(source.original_rows.labels) for source in sources.values())
    able = {name for name, source in sources.items() if _has_influence(source)}
    pairs = {
        (a, b): {a, b} <= able and same_rows(sources[a], sources[b])
        for a, b in combinations(sources, 2)
    }
    lines = []
    for some, _ in batches(len(features), 1, n_rows):
        sides = {name: _OneModel(sources[name], tables[name], features[some]) for name in sources}
        for (model, other), is_paired in pairs.items():
            one, two = sides[model], sides[other]
            if names := [name for name in one.names if name in two.names]:
                found = is_paired and _paired(one, two, names)
                found = found or _unpaired(one.estimates(names), two.estimates(names))
                lines.append(
                    pd.DataFrame({"feature": names, "model": model, "other": other} | found)
                )
    if not lines:
        return pd.DataFrame(columns=_COLUMNS).astype({"differs": bool, "paired": bool})
    table = pd.concat(lines, ignore_index=True)
    table["differs"] = _established(table)
    order = np.lexsort((-table["difference"].abs(), ~table["differs"]))
    return table[_COLUMNS].take(order).reset_index(drop=True)


def fit_differences(sources: Mapping[str, Source]) -> pd.DataFrame:
    """Each model's score less each later one's."""
    fits = {name: source.fit for name, source in sources.items() if source.fit}
    influence, lines = cache(lambda name: _influence_on_fit(sources[name])), []
    for model, other in combinations(fits, 2):
        found = _unpaired(*(np.array([f.score, f.low, f.high]) for f in (fits[model], fits[other])))
        if np.isfinite(found["low"]) and same_rows(sources[model], sources[other]):
            a, b = influence(model), influence(other)
            if paired := _less(a, b, a.values - b.values):
                low, high = np.concatenate(paired.interval()) - paired.mean + found["difference"]
                found |= {"low": low, "high": high, "freedom": paired.freedom[0]}
        lines.append({"model": model, "other": other} | found)
    table = pd.DataFrame(lines)
    return table.assign(differs=_established(table))[_COLUMNS[1:-1]]


def _influence_on_fit(source: Source) -> Influence:
    scored, n_rows = source.scored_rows(), len(source.original_rows.labels)
    values, weight, rows = scored.pseudo_values(), scored.rows.weight, scored.rows.position
    own = (values - np.average(values, weights=weight)) * weight / weight.sum()
    unit = -1 - np.arange(n_rows)
    unit[rows] = scored.units
    sums = np.array([np.bincount(rows, own, n_rows)], float)
    return Influence(sums, np.unique_inverse(unit)[1], unit >= 0)


def same_rows(one: Source, other: Source) -> bool:
    """Whether each has the same truth in the same place, but for rows that either left out."""
    if not (isinstance(one.data, Sample) and isinstance(other.data, Sample)):
        return False
    if len(one.original_rows.labels) != len(other.original_rows.labels):
        return False
    a, b = one.data.in_memory(), other.data.in_memory()
    _, here, there = np.intersect1d(a.positions, b.positions, True, True)
    assert a.y is not None and b.y is not None
    return len(here) > 1 and np.allclose(a.y[:, here], b.y[:, there], rtol=1e-6, atol=0)


class _OneModel:
    """What one model brings to the differences in some features."""

    def __init__(self, source: Source, table: pd.DataFrame, features: Sequence[str]) -> None:
        self.source, self.table = source, table
        self.names = {name: g for g, name in enumerate(n for n in features if n in table.index)}
        self.groups = [[source.features.index(name)] for name in self.names]

    def estimates(self, names: Sequence[str]) -> Floats:
        """importance, low and high."""
        return self.table.loc[names, ["importance", "low", "high"]].to_numpy(float).T

    def places(self, names: Sequence[str]) -> list[int]:
        return [self.names[name] for name in names]

    @cached_property
    def influences(self) -> Influence:
        return _influence_of(self.source, self.groups)

    @cached_property
    def in_each_model(self) -> Floats:
        """The importances, rescaled by the size of each feature's effect in each refitted model."""
        sizes = effect_sizes(self.source, self.groups, self.source.default_loss)[0]
        return self.estimates(list(self.names))[0] * sizes

    @property
    def slack(self) -> float:
        """The 95% margin that recalibration adds, as a fraction of an importance."""
        loss, one = self.source.default_loss, np.ones(1)
        return float(np.log(loss.widened(one, one)[1][0])) if isinstance(loss, Recalibrated) else 0


def _less(a: Influence, b: Influence, values: Floats) -> Estimate | None:
    """None where the two models' clusters cut across each other, so that few units are left."""
    rows = np.flatnonzero(a.is_judged | b.is_judged)
    unit = joined_groups(a.unit, b.unit)[rows]
    fewest = min(len(np.unique(side.unit[side.is_judged])) for side in (a, b))
    if len(np.unique(unit)) < max(2, fewest / 2):
        return None
    return Estimate.of(of_means(values[:, rows].T * len(rows), np.ones(len(rows)), unit))


def _paired(one: _OneModel, other: _OneModel, names: Sequence[str]) -> dict[str, Any] | None:
    a, b = one.influences, other.influences
    if (found := _less(a, b, a.values[one.places(names)] - b.values[other.places(names)])) is None:
        return None
    first, second = one.estimates(names)[0], other.estimates(names)[0]
    training = _Z * _of_training(one, other, names, found.error)
    slack = np.abs(first * one.slack - second * other.slack)
    below, above = (np.hypot(end - found.mean, training) + slack for end in found.interval())
    difference = first - second
    ends = {"low": difference - below, "high": difference + above}
    return {"difference": difference, **ends, "paired": True, "freedom": found.freedom}


def _of_training(one: _OneModel, other: _OneModel, names: Sequence[str], of_rows: Floats) -> Floats:
    """The standard error that the training rows cause, given that of the judging rows."""
    spreads = [
        (replicates, side.in_each_model[:, side.places(names)])
        for side in (one, other)
        if (replicates := side.source.replicates) is not None
    ]
    if len(spreads) == 2 and _same_splits(one.source, other.source):
        # On the same folds, what does not cancel is mostly each fit's own randomness, which a
        # jackknife overstates many times. So it is capped by the test rows' error.
        n_train = np.mean([fold.learner.n_rows for fold in one.source.folds if fold.learner])
        most = _TRAINING_CAP * of_rows * np.sqrt(one.influences.is_judged.sum() / n_train)
        return np.minimum(spreads[0][0].error(spreads[0][1] - spreads[1][1]), most)
    errors = [replicates.error(estimates) for replicates, estimates in spreads]
    return np.linalg.norm([np.zeros(len(names)), *errors], axis=0)


def _same_splits(one: Source, other: Source) -> bool:
    a, b = ([np.sort(f.data.in_memory().positions) for f in s.folds] for s in (one, other))
    return len(a) == len(b) and all(map(np.array_equal, a, b))


def _unpaired(one: Floats, other: Floats) -> dict[str, Any]:
    """Each end joins the two margins that face it (Zou and Donner 2008), which keeps their skew."""
    (a, a_low, a_high), (b, b_low, b_high) = one, other
    down, up = np.hypot(a - a_low, b_high - b), np.hypot(a_high - a, b - b_low)
    ends = {"low": a - b - down, "high": a - b + up}
    return {"difference": a - b, **ends, "paired": False, "freedom": _FREEDOM}


def _established(table: pd.DataFrame) -> np.ndarray:
    """Two-sided tests that agree with the intervals, with Holm's correction over all of them."""
    numbers = table[["difference", "low", "high", "freedom"]].to_numpy(float)
    difference, low, high, freedom = numbers.T
    margin = np.where(difference > 0, difference - low, high - difference)
    varies, differs = margin > 0, np.zeros(len(table), bool)
    t = np.abs(difference[varies]) / margin[varies] * stdtrit(freedom[varies], 1 - LEVEL / 2)
    differs[varies] = holm(2 * stdtr(freedom[varies], -t))
    return differs


@dataclass(frozen=True, eq=False)
class Influence:
    """Each of the user's rows' influence on some estimates, whose errors are the sums of these."""

    values: Floats  # (groups, rows)
    unit: Ints  # rows whose influences go together
    is_judged: np.ndarray


def _has_influence(source: Source) -> bool:
    """Whether its importance is a mean over shuffled rows, and those are in memory."""
    is_usual = source.sheet is None
    is_whitened = source.origin.is_surrogate and source.dependence.noise is not None
    return is_usual and not is_whitened and isinstance(source.data, Sample)


def _influence_of(source: Source, groups: Groups) -> Influence:
    """With the same shuffles as in `permutation_importance`."""
    folds = with_donors(source).folds
    count = count_repeats(_N_REPEATS, max(len(fold.data) for fold in folds), False)
    shuffle, n_rows = (
        _RecordedShuffle(source.default_loss, groups, count),
        len(source.original_rows.labels),
    )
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
class _RecordedShuffle(Shuffle):
    """Keeps the tallies of the rows, which `Shuffle` only sums."""

    tallies: list[tuple[Tally, list[Sample]]] = field(default_factory=list)

    def _finish(self, tally: Tally, pieces: Sequence[tuple[Engine, Sample]]) -> Moments:
        self.tallies.append((tally, [piece for _, piece in pieces]))
        return tally.moments()
