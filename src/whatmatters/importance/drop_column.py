"""Drop-column importance: the model refitted without each feature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Features, Table
from whatmatters.engines.base import Groups
from whatmatters.engines.predict import PredictEngine
from whatmatters.importance.judged import Grouping, choose_groups, judged
from whatmatters.results.importance import Importance
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments, paired, pooled
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.refits import Learner, refit_all

_MEASURE = "Drop-column importance"


def drop_column_importance(
    subject: Subject, *, loss: Any = None, features: Features = None, groups: Grouping = None
) -> Importance:
    """How much the loss on held-out rows grows when the model is refitted without a feature.

    This asks whether a feature is needed, given the others. Two copies of one feature both score
    0, however useful they are: put them in a group.

    `explain` needs ``train=`` and an estimator that scikit-learn can clone; `analyze` reuses its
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
        held-out rows, and not that of the training rows.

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
    parts = subject.judges(_MEASURE)
    chosen = choose_groups(subject, features, groups)
    columns = list(chosen.values())
    judge = as_loss(loss, parts[0].engine.predictor, parts[0].sample)
    moments, order = _compare(subject, parts, judge, columns), None
    if ranked := subject.ranked:
        plain = as_loss(None, ranked[0].engine.predictor, ranked[0].sample)
        order = _compare(subject, ranked, plain, columns)
    return judged(subject, _MEASURE, judge, chosen, moments, order)


def _compare(subject: Subject, parts: Sequence[Part], loss: Loss, groups: Groups) -> Moments:
    """Refits without each group against one with every column, on the rows of all the parts."""
    learners = [Learner.of(part, _MEASURE, subject.seed) for part in parts]
    samples = [part.sample.draw(len(part.sample), 0) for part in parts]
    jobs = [
        (learner, sample.table, group, loss.scale)
        for group in [[], *groups]
        for learner, sample in zip(learners, samples, strict=True)
    ]
    joined = np.concatenate(list(refit_all(_predict_without, jobs, subject)), axis=1)
    predictions = joined.reshape(len(joined), 1 + len(groups), -1)
    return paired(loss, *pooled(samples), predictions[:, 0], predictions[:, 1:])


def _predict_without(learner: Learner, table: Table, group: Sequence[int], scale: str) -> Floats:
    train = learner.train.table
    if group:
        train, table = learner.without(train, group), learner.without(table, group)
    return PredictEngine(learner.fit(train), "", 1).predict(table, scale)
