"""Drop-column importance: the model refitted without each feature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Groups
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.refits import Learner, learners, refit_all
from whatmatters.results.importance import Importance
from whatmatters.source import Fold, Source, method
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments, paired, pooled

_MEASURE = "Drop-column importance"
_LUCKY_FITS = 5  # of a model that does not come out the same twice
_DOUBT = 3.0  # the squared ratio of Student's t with 4 degrees of freedom to z, at about 1%


@method
def drop_column_importance(
    source: Source, *, loss: Any = None, features: Features = None, groups: Grouping = None
) -> Importance:
    """How much the loss on held-out rows grows when the model is refitted without a feature.

    This asks whether a feature is needed, given the others. Two copies of one feature both score
    0, however useful they are: put them in a group.

    `explain` needs ``train=`` and an estimator that scikit-learn can clone; the others reuse their
    folds. Refits run on threads, or on the backend that ``joblib.parallel_config`` sets. Where
    a model refers to columns by name or place, as a Pipeline may, the column is held at one
    value instead of being removed.

    Parameters
    ----------
    loss, features, groups
        As for `permutation_importance`.

    Returns
    -------
    Importance
        The columns of `permutation_importance`, without std. The interval covers the choice of
        held-out rows and the randomness of an unseeded fit, and not the choice of training rows.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> train, test = (X[:200], X[:200, 1]), (X[200:], X[200:, 1])
    >>> ex = wm.explain(LinearRegression().fit(*train), *test, train=train)
    >>> ex.drop_column_importance().to_frame()["feature"].tolist()
    ['x1', 'x0']
    """
    refits, chosen = learners(source, _MEASURE), choose_groups(source, features, groups)
    columns, judge = list(chosen.values()), choose_loss(source, loss)
    moments = _compare(source, source.folds, refits, judge, columns)
    return with_verdicts(source, _MEASURE, judge, chosen, moments)


def _compare(
    source: Source, folds: Sequence[Fold], refits: Sequence[Learner], loss: Loss, groups: Groups
) -> Moments:
    """Refits without each group against one with every column, on the rows of all the folds."""
    samples = [fold.data.in_memory() for fold in folds]
    rows = pooled(samples)

    def predict(fits: Sequence[tuple[Sequence[Learner], Sequence[int]]]) -> Floats:
        """(outputs, fits, rows), for each fold's learner without a group."""
        jobs = [
            (learner, sample.table, group, loss.scale)
            for each, group in fits
            for learner, sample in zip(each, samples, strict=True)
        ]
        joined = np.concatenate(list(refit_all(_predict_without, jobs, source.n_threads)), axis=1)
        return joined.reshape(len(joined), len(fits), -1)

    # Nothing is learnt from a constant, so all that a refit without one could show is luck.
    varies = np.array([any(_varies(r.train, group) for r in refits) for group in groups])
    predictions = predict([(refits, group) for group in [[], *compress(groups, varies)]])
    base = predictions[:, 0]
    moments = paired(loss, *rows, base, predictions[:, varies * varies.cumsum()])
    if source.origin.is_surrogate:  # its fits are seeded
        return moments
    own = np.hstack(
        [f.engine.predict(s.table, loss.scale) for f, s in zip(folds, samples, strict=True)]
    )
    again = [([r.reseeded(k) for r in refits], ()) for k in range(1, _LUCKY_FITS)]
    if _same(own, base) or _same((second := predict(again[:1]))[:, 0], base):
        return moments
    others = paired(loss, *rows, base, np.hstack([second, predict(again[1:])]))
    # Both sides of a difference are lucky, and so few fits leave the variance itself in doubt.
    luck = 2 * _DOUBT * np.var([0, *others.mean], ddof=1)
    powers = moments.powers.copy()
    powers[0] += moments.changed * luck * moments.weight**2
    return replace(moments, powers=powers)


def _varies(train: Sample, group: Sequence[int]) -> bool:
    try:
        return any(train.column(j).nunique(dropna=False) > 1 for j in group)
    except TypeError:  # cells that cannot be hashed, such as lists
        return True


def _same(one: Floats, other: Floats) -> bool:
    """But for rounding in single precision."""
    return bool(np.abs(one - other).max() <= 1e-4 * np.ptp(other))


def _predict_without(learner: Learner, table: Table, group: Sequence[int], scale: str) -> Floats:
    train = learner.train.table
    if group:
        train, table = learner.without(train, group), learner.without(table, group)
    return learner.predict(learner.fit(train), table, scale)
