"""Choosing the features to keep, by cross-validation, and judging them on other rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from whatmatters import progress
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import common_codes, is_ordered
from whatmatters.data.sample import Sample
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.importance.refitting import fit_without, predict_without
from whatmatters.importance.shuffles import Shuffle
from whatmatters.refits import Fold, Learner, refit_all
from whatmatters.results.performance import Selection
from whatmatters.source import Source
from whatmatters.sources.parts import parts_of, training_parts
from whatmatters.statistics.association import as_basis, association
from whatmatters.statistics.held_out import Judged
from whatmatters.statistics.intervals import Estimate
from whatmatters.statistics.losses import EPSILON, Loss
from whatmatters.statistics.moments import paired, pooled
from whatmatters.statistics.scoring import Scored

_WHAT = "select()"
# These come from the tuning list of benchmarks/selection.py.
_BARS = (1.0, 3.0)  # standard errors that an importance must reach, at first and in the end
_SLIGHT, _MUCH = 0.005, 0.02  # rises in the loss, as shares of it, that never and always count
_LUCK = 1 / 3  # of the gain from dropping features, which may be only in the rows that chose them

_CHANCE = 2.5  # standard errors of a rise: luck keeps a twin under once in 100 times
_ENOUGH = 4000  # held-out rows, beyond which no more folds are fitted
_REPEATS = 4
_COMPARED, _ROWS = 300, 2000  # leading features and rows among which stand-ins are sought

_Split = tuple[Learner, Sample]


def select(source: Source) -> Selection:
    """The smallest set of features that predicts as well as all of them.

    Features go in a few steps: those whose permutation importance does not show, and then those
    for which others can stand in. The model is refitted after each step, and where that raises
    the cross-validated loss, the strongest are put back. Rows that had no say in that then judge
    the sets: those given to `explain`, which needs ``train=``, or else a fifth of the rows.
    Clusters stay whole, and a series is only predicted forwards.

    Returns
    -------
    Selection
        `kept` lists the features to keep, and `to_frame()` has feature, kept and rank. `path` has
        n_features, loss, low and high, for the features up to each rank.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> wm.cross_explain(Ridge(), X, 2 * X[:, 1] + X[:, 3]).select().kept
    ['x1', 'x3']
    """
    source.need_truth(_WHAT)
    fit, source = source.fit, source.stand_in("permutation").stand_in("refit")
    splits, (learner, judges) = _nested(source)
    loss = getattr(source.default_loss, "plain", source.default_loss)  # refits are not corrected
    order, sizes = _eliminate(_Trial(source, loss, splits, np.arange(len(source.features))))
    count = sizes[-1]
    sizes += sorted({count - 1, *(count >> np.arange(1, count.bit_length())).tolist()} - {0})[::-1]
    jobs = [(learner, judges.table, order[size:].tolist(), loss.scale) for size in sizes]
    last, lines, known = source.folds[-1], [], []
    is_same = np.array_equal(np.sort(last.data.in_memory().positions), judges.positions)
    is_same &= last.learner is not None and last.learner.n_rows == learner.n_rows
    if source.origin.cross_fitted and is_same:
        jobs, known = jobs[1:], [last.engine.predict(judges.table, loss.scale)]  # fitted already
    for predicted in [*known, *refit_all(predict_without, jobs, source.n_threads, "Judging")]:
        y, _, cluster = pooled([judges])
        rows = Judged(y, judges.weights, predicted, cluster, judges.positions, 0 * judges.positions)
        lines.append(Scored(loss, rows, source.seed).loss_interval())
    path = pd.DataFrame(lines, columns=["loss", "low", "high"])
    path.insert(0, "n_features", sizes)
    names, rank = [source.features[j] for j in order], np.arange(1, len(order) + 1)
    note = f"Chosen on {learner.n_rows:,} rows, and judged on {len(judges):,} others."
    table = pd.DataFrame({"feature": names, "kept": rank <= count, "rank": rank})
    return Selection(
        table=table, fit=fit, notes=(note,), kept=names[:count], path=path, loss=loss.name
    )


def _nested(source: Source) -> tuple[list[_Split], _Split]:
    """The splits that choose, and the one that judges, whose held-out rows are in none of those."""
    if (learner := source.folds[0].learner) is None or not source.held_out:
        raise Unavailable(
            f"{_WHAT} refits the model, so it needs its training rows and others to judge by. Pass "
            "train=(X_train, y_train) and new rows to explain(), or use cross_explain()."
        )
    whole = learner.prepared(_WHAT)
    if source.origin.cross_fitted or source.origin.is_out_of_bag:
        parts, judges = parts_of(source).set_last_aside()
        whole = learner.on(parts.rows).prepared(_WHAT)
    else:
        parts, judges = training_parts(source, whole.train), source.folds[0].data.in_memory()
    if len(np.unique(parts.part)) < 2:
        raise TooFewRows(
            f"{_WHAT} needs more rows or clusters, to choose on some and judge on others."
        )
    splits: list[_Split] = []
    for train, test in [*parts.splits()][::-1]:
        if sum(len(held) for _, held in splits) < _ENOUGH:
            splits.append((learner.on(train).prepared(_WHAT), test))
    return splits, (whole, judges)


@dataclass(frozen=True, eq=False)
class _Trial:
    """The model of some features, in each split."""

    source: Source
    loss: Loss
    splits: Sequence[_Split]
    kept: Ints

    @cached_property
    def folds(self) -> list[Fold]:
        gone = np.setdiff1d(np.arange(len(self.source.features)), self.kept).tolist()
        jobs = [(learner, rows.table, gone) for learner, rows in self.splits]
        fits, n_threads = (
            list(refit_all(fit_without, jobs, self.source.n_threads)),
            self.source.n_threads,
        )
        return [
            Fold(learner.engine(predictor, table, n_threads), replace(rows, table=table))
            for (learner, rows), (predictor, table) in zip(self.splits, fits, strict=True)
        ]

    @cached_property
    def predicted(self) -> Floats:
        return np.hstack([f.engine.predict(f.data.like, self.loss.scale) for f in self.folds])

    @cached_property
    def importance(self) -> tuple[Floats, Floats]:
        """Of the kept features: as a share of the loss, and in standard errors."""
        place = {name: j for j, name in enumerate(self.folds[0].data.names)}
        groups = [[place[self.source.features[j]]] for j in self.kept]
        moments = Shuffle(self.loss, groups, _REPEATS).measure(self.folds, self.source.seed)
        error = Estimate.of(moments).error
        evidence = np.divide(
            moments.mean, error, out=np.sign(moments.mean) * _BARS[-1], where=error > 0
        )
        return moments.mean / (abs(moments.base) or 1), evidence

    def rise(self, other: _Trial) -> tuple[float, float]:
        """Its loss less another's, and the standard error, as shares of the other's."""
        rows = pooled([rows for _, rows in self.splits])
        found = paired(self.loss, *rows, other.predicted, self.predicted[:, None])
        size = abs(found.base) or EPSILON
        return found.mean[0] / size, Estimate.of(found).error[0] / size


def _eliminate(every: _Trial) -> tuple[Ints, list[int]]:
    """The features, the last to go first; and how many were left after each step."""
    now, gone, sizes = every, list[int](), [len(every.kept)]
    stages: list[Callable[[_Trial], Ints]] = [partial(_idle, bar) for bar in _BARS]
    for stage in progress.track([*stages, _spare], len(stages) + 1, "Choosing features"):
        # Noise that has lasted so far did so by luck on these rows, where it now seems to help.
        luck = 0 if stage is _spare else _LUCK * max(every.rise(now)[0], 0)
        rival, most = now, np.inf if stage is _spare else _MUCH
        doomed, n_back = stage(now)[: len(now.kept) - 1], 0
        while n_back < len(doomed):
            step = doomed[: len(doomed) - n_back]
            rise, error = (trial := replace(now, kept=np.setdiff1d(now.kept, step))).rise(rival)
            if rise > luck + np.clip(_CHANCE * error, _SLIGHT, most):
                n_back = max(1, 2 * n_back)
                continue
            now, gone, sizes = trial, [*gone, *step], [*sizes, len(trial.kept)]
            # Of those that were put back, a few may be enough.
            doomed, n_back = stage(now)[: len(now.kept) - 1] if n_back > 1 else step[:0], 0
    return np.array([*gone, *_by_cost(now)[0]])[::-1], sizes


def _idle(bar: float, trial: _Trial) -> Ints:
    """The features whose importance falls short of a bar, the weakest first."""
    evidence = trial.importance[1]
    order = np.argsort(evidence, kind="stable")
    return trial.kept[order[evidence[order] < bar]]


def _spare(trial: _Trial) -> Ints:
    """The features that should cost next to nothing, since they are weak or have stand-ins."""
    order, cost, evidence = _by_cost(trial)
    return order[np.logical_and.accumulate((cost.cumsum() < _SLIGHT) | (evidence < _BARS[0]))]


def _by_cost(trial: _Trial) -> tuple[Ints, Floats, Floats]:
    """The features in the order that is cheapest to lose; each one's cost, and its evidence.

    In a linear model a refit loses half of a feature's importance, times the share of its variance
    that the others cannot predict. That share grows as they go, so the last of two twins stays.
    """
    size, evidence = (column.clip(0) for column in trial.importance)
    order = np.argsort(size, kind="stable")
    weak, left = order[:-_COMPARED].tolist(), order[-_COMPARED:].tolist()
    rows = trial.splits[0][0].train.draw(_ROWS, trial.source.seed)
    columns = [rows.column(j) for j in trial.kept[left]]
    alike = association(columns) ** 2 * (1 - np.eye(len(left)))
    ranks = np.array(
        [
            as_basis(common_codes(c) if is_ordered(c) else np.zeros(len(c), int), True)[0]
            for c in columns
        ],
        float,
    )
    gram = ranks @ ranks.T
    np.fill_diagonal(gram, 1 + 1e-6)
    steps, live = [(j, size[j] / 2, evidence[j]) for j in weak], [*range(len(left))]
    roots, shown = size[left] ** 0.5, evidence[left]
    while live:
        among = np.ix_(live, live)
        own = np.minimum(1 - alike[among].max(axis=1), 1 / np.linalg.inv(gram[among]).diagonal())
        cost = own * roots[live] ** 2 / 2
        j = live.pop(k := int(cost.argmin()))
        steps.append((left[j], cost[k], shown[j] * own[k] ** 0.5))
        if live:  # its closest relative takes over its work
            heir = live[alike[j, live].argmax()]
            roots[heir] += roots[j] * alike[j, heir] ** 0.5
            shown[heir] = np.hypot(shown[heir], shown[j] * alike[j, heir] ** 0.5)
    which, cost, evidence = map(np.array, zip(*steps, strict=True))
    return trial.kept[which], cost, evidence
