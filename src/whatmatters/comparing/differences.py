"""One model's importance less another's, with an interval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from whatmatters.arrays import Floats
from whatmatters.comparing.influence import Influence, has_influence, influence_of
from whatmatters.importance.judging import effect_sizes
from whatmatters.importance.shuffles import batches
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL, Estimate, holm
from whatmatters.statistics.moments import of_means
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.surrogate.folds import joined_groups

COLUMNS = ["feature", "model", "other", "difference", "low", "high", "differs", "paired"]

_Z, _SWAY = 1.96, 1.1
_FREEDOM = 20  # for the tails of an unpaired difference, whose own intervals do not tell theirs


def differences(sources: Mapping[str, Source], tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """For each pair of models and each feature that both have. `tables` go by feature."""
    features = list(dict.fromkeys(name for table in tables.values() for name in table.index))
    n_rows = max(len(source.original_rows.labels) for source in sources.values())
    pairs = {pair: same_rows(*map(sources.__getitem__, pair)) for pair in combinations(sources, 2)}
    lines = []
    for some, _ in batches(len(features), 1, n_rows):
        sides = {name: _Side(sources[name], tables[name], features[some]) for name in sources}
        for (model, other), is_paired in pairs.items():
            one, two = sides[model], sides[other]
            if names := [name for name in one.names if name in two.names]:
                found = (is_paired and _paired(one, two, names)) or _unpaired(one, two, names)
                lines.append(
                    pd.DataFrame({"feature": names, "model": model, "other": other} | found)
                )
    if not lines:
        return pd.DataFrame(columns=COLUMNS).astype({"differs": bool, "paired": bool})
    table = pd.concat(lines, ignore_index=True)
    table["differs"] = _established(table)
    order = np.lexsort((-table["difference"].abs(), ~table["differs"]))
    return table[COLUMNS].take(order).reset_index(drop=True)


def same_rows(one: Source, other: Source) -> bool:
    """Whether each has the same truth in the same place, but for rows that either left out."""
    if not (has_influence(one) and has_influence(other)):
        return False
    if len(one.original_rows.labels) != len(other.original_rows.labels):
        return False
    a, b = one.data.in_memory(), other.data.in_memory()
    _, here, there = np.intersect1d(a.positions, b.positions, True, True)
    assert a.y is not None and b.y is not None
    return len(here) > 1 and np.allclose(a.y[:, here], b.y[:, there], rtol=1e-6, atol=0)


class _Side:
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
        return influence_of(self.source, self.groups)

    @cached_property
    def in_each_model(self) -> Floats:
        """The importances as the size of each replicate's effect would have them."""
        sizes = effect_sizes(self.source, self.groups, self.source.default_loss)[0]
        return self.estimates(list(self.names))[0] * sizes

    @property
    def slack(self) -> float:
        """The 95% margin that correcting the probabilities adds, as a part of an importance."""
        loss, one = self.source.default_loss, np.ones(1)
        return float(np.log(loss.widened(one, one)[1][0])) if isinstance(loss, Recalibrated) else 0


def _paired(one: _Side, other: _Side, names: Sequence[str]) -> dict[str, Any] | None:
    """None where the two models' clusters cut across each other, so that few units are left."""
    a, b = one.influences, other.influences
    rows = np.flatnonzero(a.is_judged | b.is_judged)
    unit = joined_groups(a.unit, b.unit)[rows]
    fewest = min(len(np.unique(side.unit[side.is_judged])) for side in (a, b))
    if len(np.unique(unit)) < max(2, fewest / 2):
        return None
    first, second = one.estimates(names)[0], other.estimates(names)[0]
    influences = (a.values[one.places(names)] - b.values[other.places(names)])[:, rows] * len(rows)
    found = Estimate.of(of_means(influences.T, np.ones(len(rows)), unit))
    training = _Z * _of_training(one, other, names, found.error)
    slack = np.abs(first * one.slack - second * other.slack)
    below, above = (np.hypot(end - found.mean, training) + slack for end in found.interval())
    difference = first - second
    ends = {"low": difference - below, "high": difference + above}
    return {"difference": difference, **ends, "paired": True, "freedom": found.freedom}


def _of_training(one: _Side, other: _Side, names: Sequence[str], of_rows: Floats) -> Floats:
    """The standard error that the training rows cause, given that of the judging rows."""
    spreads = [
        (replicates, side.in_each_model[:, side.places(names)])
        for side in (one, other)
        if (replicates := side.source.replicates) is not None
    ]
    if len(spreads) == 2 and _same_splits(one.source, other.source):
        # What does not cancel is largely each fit's own luck, which a jackknife overstates many
        # times. A row sways a difference about as much by training as by judging, at most.
        n_train = np.mean([fold.learner.n_rows for fold in one.source.folds if fold.learner])
        most = _SWAY * of_rows * np.sqrt(one.influences.is_judged.sum() / n_train)
        return np.minimum(spreads[0][0].error(spreads[0][1] - spreads[1][1]), most)
    errors = [replicates.error(estimates) for replicates, estimates in spreads]
    return np.linalg.norm([np.zeros(len(names)), *errors], axis=0)


def _same_splits(one: Source, other: Source) -> bool:
    a, b = ([np.sort(f.data.in_memory().positions) for f in s.folds] for s in (one, other))
    return len(a) == len(b) and all(map(np.array_equal, a, b))


def _unpaired(one: _Side, other: _Side, names: Sequence[str]) -> dict[str, Any]:
    """Each end joins the two margins that face it (Zou and Donner 2008), which keeps their skew."""
    (a, a_low, a_high), (b, b_low, b_high) = one.estimates(names), other.estimates(names)
    down, up = np.hypot(a - a_low, b_high - b), np.hypot(a_high - a, b - b_low)
    ends = {"low": a - b - down, "high": a - b + up}
    return {"difference": a - b, **ends, "paired": False, "freedom": _FREEDOM}


def _established(table: pd.DataFrame) -> np.ndarray:
    """Two-sided tests that agree with the intervals, with Holm's correction over all of them."""
    difference, low, high, freedom = (
        table[["difference", "low", "high", "freedom"]].to_numpy(float).T
    )
    margin = np.where(difference > 0, difference - low, high - difference)
    varies, differs = margin > 0, np.zeros(len(table), bool)
    t = np.abs(difference[varies]) / margin[varies] * stdtrit(freedom[varies], 1 - LEVEL / 2)
    differs[varies] = holm(2 * stdtr(freedom[varies], -t))
    return differs
