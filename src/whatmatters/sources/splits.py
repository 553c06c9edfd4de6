"""Which rows each model learns from and is judged on, and what follows from that."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from whatmatters.arguments import whole_number
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.results.findings import Finding
from whatmatters.screening.dependence import Declared, Dependence, find_dependence
from whatmatters.screening.excerpt import Excerpt, standardised
from whatmatters.screening.forecasts import Timeline
from whatmatters.statistics.noise import unit_means
from whatmatters.surrogate.folds import deal

MAX_SPLITS = 2000

_CHANCE = 0.001  # that rows in a random order are taken to be sorted
_NARROW, _NARROW_OWN = 0.3, 0.05  # of a column's variance that lies between the folds
_PARTED = 0.25  # of the held-out rows, with a close relative among the training rows


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class SplitPlan:
    splits: tuple[Split, ...]
    units: Ints | None  # rows that count as one in an interval
    dependence: Dependence  # without its series, if the splits forecast that
    needs_donors: bool  # a fold's rows are too alike to shuffle among themselves
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    timeline: Timeline | None  # if the splits forecast


@dataclass(frozen=True, eq=False)
class Rows:
    """All that a choice of splits looks at."""

    sample: Sample  # with the first target as numbers
    is_classifier: bool
    declared: Declared

    @cached_property
    def excerpt(self) -> Excerpt:
        return Excerpt(
            self.sample.table, len(self.sample.names), self.sample.target, self.is_classifier
        )

    @cached_property
    def columns(self) -> Floats:
        """Some rows of the features, and last of the target."""
        return standardised(np.vstack([self.excerpt.numbers, self.excerpt.y]))

    def between(self, splits: Iterable[Split]) -> Floats:
        """The share of each column's variance that lies between the folds."""
        fold = np.zeros(len(self.sample), np.intp)
        for k, split in enumerate(splits, 1):
            fold[split.test] = k
        _, fold, sizes = np.unique(fold[self.excerpt.rows], return_inverse=True, return_counts=True)
        return np.square(unit_means(self.columns, fold, sizes)) @ sizes


@dataclass(frozen=True, eq=False)
class Splitting:
    """What the user's splitter is given, which has all of X's rows."""

    X: Table
    y: Any
    params: Mapping[str, Any]
    kept: Ints  # the rows that have a weight, among which the splits then count


def make_plan(cv: Any, rows: Rows, given: Splitting, seed: int) -> SplitPlan:
    found, notes = find_dependence(rows.sample, rows.is_classifier, rows.declared), list[str]()
    units, findings = found.cluster, found.findings
    if isinstance(cv, Integral):
        splits = _own_splits(whole_number(cv, "cv", 2, MAX_SPLITS), rows, found, seed, notes)
        needs_donors = units is not None and bool(rows.between(splits)[:-1].max() > _NARROW_OWN)
    else:
        splits, needs_donors = _given_splits(cv, given, units), False
        if units is not None and _share_parted(splits, found) > _PARTED:
            findings = (_parted(found),)
    # A forecast is neither asked about the past's values nor flattered by a drift.
    timeline = Timeline.of(found.series, len(rows.sample))
    if is_forecast := timeline.is_forecast_by(splits):
        units, found = found.counted, replace(found, series=None, suspected=None)
    else:
        needs_donors |= bool(rows.between(splits)[:-1].max() > _NARROW)
    needs_donors |= min(len(split.test) for split in splits) < 2
    times = np.bincount(np.concatenate([split.test for split in splits]), None, len(rows.sample))
    if units is None and (needs_donors or times.max() > 1):
        units = np.arange(len(times))
        found = replace(found, cluster=units) if found.suspected else found
    if never := np.count_nonzero(times == 0):
        notes.append(f"{never:,} of the rows are never held out, so they are not judged.")
    if found.series is not None:
        notes.append(
            "A feature that drifts is said to matter only if it also changes with the target from "
            "row to row. Otherwise its interval reaches down to 0."
        )
    if needs_donors:
        notes.append("A fold's rows are few or alike, so shuffles also take other folds' values.")
    units = found.counted if units is None else units
    forecast = timeline if is_forecast else None
    return SplitPlan(splits, units, found, needs_donors, tuple(notes), findings, forecast)


def _own_splits(
    count: int, rows: Rows, found: Dependence, seed: int, notes: list[str]
) -> tuple[Split, ...]:
    """scikit-learn's own, unless the rows' order or their ties would make those mislead."""
    from sklearn.model_selection import KFold, StratifiedKFold

    y = rows.sample.target
    n_rows, classes = len(y), y if rows.is_classifier else None
    if count > n_rows:
        raise ValueError(f"cv asks for {count:,} folds of {n_rows:,} rows. Ask for fewer.")
    if found.series is not None and found.are_blocks:  # which take turns
        fold = found.series.block % count
    elif found.cluster is not None:
        fold = deal(found.cluster, classes, count, seed)
    else:
        if classes is None or np.unique(classes, return_counts=True)[1].min() >= count:
            splitter = KFold(count) if classes is None else StratifiedKFold(count)
            plain = tuple(Split(*pair) for pair in splitter.split(y, y))
            shares, n_seen = rows.between(plain), len(rows.excerpt.rows)
            if shares.max() < min(0.5, chdtri(count - 1, _CHANCE / len(shares)) / n_seen):
                return plain
        notes.append("The rows were dealt to the folds at random, and not in their own order.")
        fold = deal(np.arange(n_rows), classes, count, seed)
    return tuple(
        Split(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)
    )


def _given_splits(cv: Any, given: Splitting, units: Ints | None) -> tuple[Split, ...]:
    if isinstance(cv, str | Mapping) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            "cv must be a number of folds, a scikit-learn splitter, or pairs of training and "
            f"test rows; got {cv!r}."
        )
    params, n_rows = dict(given.params), len(given.X)
    place = np.full(n_rows, -1)
    place[given.kept] = np.arange(len(given.kept))
    if (groups := params.pop("groups", None)) is None and units is not None:
        groups = units[place]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        made = cv.split(given.X.native, given.y, groups, **params) if hasattr(cv, "split") else cv
        pairs = list(islice(made, MAX_SPLITS + 1))
    if not 0 < len(pairs) <= MAX_SPLITS:
        raise ValueError(
            f"cv gives over {MAX_SPLITS:,} splits, which is the limit. Use fewer folds."
            if pairs
            else "cv gives no splits. If it is a generator, it may have been used up."
        )
    whole = [_checked(pair, f"Split {k} of cv", n_rows) for k, pair in enumerate(pairs, 1)]
    splits = [Split(*(place[part][place[part] >= 0] for part in split)) for split in whole]
    splits = [split for split in splits if len(split.test)]
    if not (splits and all(len(split.train) for split in splits)):
        raise ValueError(
            "sample_weight is 0 in all of a split's training rows, or in all the test rows. "
            "Leave out the rows of weight 0, and split the others."
        )
    return tuple(splits)


def _checked(pair: Any, name: str, n_rows: int) -> Split:
    try:
        train, test = (np.arange(n_rows)[np.asarray(part)] for part in pair)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"{name} must be a pair of training and test rows, each with some positions among "
            f"X's {n_rows:,}. Pass the X that the splits were made for."
        ) from error
    if not (train.ndim == test.ndim == 1 and train.size and test.size):
        raise ValueError(f"{name} needs a list of training rows and a list of test rows.")
    if np.isin(test, train).any():
        raise ValueError(f"{name} has rows that are both trained and tested on. Keep them apart.")
    return Split(train, np.unique(test))


def _share_parted(splits: Iterable[Split], found: Dependence) -> float:
    """The share of held-out rows whose neighbour in their unit was learnt from."""
    units = np.asarray(found.cluster)
    order = np.argsort(found.series.step if found.series else units, kind="stable")
    together, parted, total = np.diff(units[order]) == 0, 0, 0
    for split in splits:
        train, test = (np.bincount(part, None, len(units))[order] > 0 for part in split)
        parted += int(np.count_nonzero(together & train[:-1] & test[1:]))
        total += int(np.count_nonzero(together & test[1:]))
    return parted / max(total, 1)


def _parted(found: Dependence) -> Finding:
    is_series = found.are_blocks
    return Finding(
        "dependent_rows",
        [name for finding in found.findings for name in finding.features],
        "high",
        f"The rows {'follow each other' if is_series else 'come in groups'}, and the splits put "
        "close relatives on both sides. So the fit flatters the model, and a feature can score "
        "just by telling where a row belongs.",
        f"Pass cv=5, or {'TimeSeriesSplit' if is_series else 'GroupKFold'}. If new rows will be "
        "just as close to known ones, pass cluster=False.",
    )
