"""The measures that fit the model again: without each feature, and beside random columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from whatmatters.arguments import Features, whole_number
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Groups
from whatmatters.errors import Unavailable
from whatmatters.importance import exact
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.importance.permutation import Repeats, permutation_importance
from whatmatters.models.predictor import Predictor
from whatmatters.refits import Fold, Learner, refit_all
from whatmatters.results.importance import Importance
from whatmatters.source import Fitted, Source
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments, paired, pooled

_DROPPING = "Drop-column importance"
_LUCKY_FITS = 5  # of a model that does not come out the same twice
_DOUBT = 3.0  # the squared ratio of Student's t with 4 degrees of freedom to z, at about 1%
MAX_PROBES = 200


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
    if source.sheet is not None:
        return exact.exact_importance(source, _DROPPING, exact.dropped, loss, features, groups)
    source = source.stand_in("refit")
    refits, chosen = _learners(source, _DROPPING), choose_groups(source, features, groups)
    columns, judge = list(chosen.values()), choose_loss(source, loss)
    moments = _compare(source, source.folds, refits, judge, columns)
    return with_verdicts(source, _DROPPING, judge, chosen, moments)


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
        joined = np.concatenate(list(refit_all(predict_without, jobs, source.n_threads)), axis=1)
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


def predict_without(learner: Learner, table: Table, group: Sequence[int], scale: str) -> Floats:
    return learner.predict(*fit_without(learner, table, group), scale)


def fit_without(learner: Learner, table: Table, group: Sequence[int]) -> tuple[Predictor, Table]:
    """The new model, and `table` as it takes it."""
    train = learner.train.table
    if group:
        train, table = learner.without(train, group), learner.without(table, group)
    return learner.fit(train), table


def _learners(source: Source, what: str) -> list[Learner]:
    """One for each fold."""
    source.need_truth(what)
    if not (found := [fold.learner.prepared(what) for fold in source.folds if fold.learner]):
        raise Unavailable(
            f"{what} refits the model, so it needs the training rows. "
            "Pass train=(X_train, y_train) to explain()."
        )
    return found


def noise_probe(
    source: Source,
    *,
    n_probes: int = 10,
    loss: Any = None,
    features: Features = None,
    n_repeats: Repeats = 10,
) -> Importance:
    """Refit with random columns added, and see which features score above all of them.

    A feature that does not beat them tells this model nothing that noise would not. A useless
    feature beats them by luck about once in ``n_probes + 1`` times, so this is a check beside the
    verdict and not a test. Like `drop_column_importance`, it needs ``train=`` under `explain`.
    In a Pipeline the random columns go straight to the last step.

    Parameters
    ----------
    n_probes : int, default 10
        How many standard normal columns to add, from 2 to 200.
    loss, features, n_repeats
        As for `permutation_importance`.

    Returns
    -------
    Importance
        The refitted model's permutation importance, for features and probes. `probe` marks the
        probes, and `beats_noise` the features that score above 0 and above every probe.

    Examples
    --------
    >>> import numpy as np, pandas as pd, whatmatters as wm
    >>> table = pd.DataFrame({"a": np.linspace(0, 1, 100), "y": np.linspace(0, 1, 100) ** 2})
    >>> wm.analyze(table, "y").noise_probe().to_frame().query("beats_noise")["feature"].tolist()
    ['a']
    """
    whole_number(n_probes, "n_probes", 2, MAX_PROBES)
    source = source.stand_in("permutation").stand_in("refit")
    wanted = [source.features[j] for j in source.select(features)]
    prefix = "noise probe "
    while any(name.startswith(prefix) for name in source.features):
        prefix = f"_{prefix}"
    names = [f"{prefix}{k + 1}" for k in range(n_probes)]
    # A stream of its own: the user's columns may come from a generator with the same seed.
    rng = np.random.default_rng([source.seed, n_probes])

    def probed(sample: Sample) -> Sample:
        noise = rng.standard_normal((len(sample), n_probes))
        return replace(sample, table=sample.table.with_more(names, noise))

    refits = [learner.widened(n_probes) for learner in _learners(source, "The noise probe")]
    jobs = [(learner, probed(learner.train).table) for learner in refits]
    samples = [probed(fold.data.in_memory()) for fold in source.folds]
    predictors = refit_all(type(refits[0]).fit, jobs, source.n_threads)
    folds = [
        Fold(learner.engine(predictor, sample.table, source.n_threads), sample)
        for predictor, learner, sample in zip(predictors, refits, samples, strict=True)
    ]
    data = probed(source.data.in_memory()) if source.origin.cross_fitted else samples[0]
    engines, spread = [fold.engine for fold in folds], source.replicates if folds[1:] else None
    spread = spread and replace(spread, engines=engines[: len(spread.engines)])
    refitted = source.with_models(Fitted(engines[0], tuple(folds), spread), data=data, train=None)
    result = permutation_importance(
        refitted, loss=loss, features=wanted + names, n_repeats=n_repeats
    )
    importance, probe = result.table["importance"], result.table["feature"].isin(names)
    bar = max(importance[probe].max(), 0)
    return replace(
        result,
        table=result.table.assign(probe=probe, beats_noise=importance > bar),
        measure="Permutation importance beside noise",
        notes=(*result.notes, f"The best of {n_probes} random columns scores {bar:.3g}."),
    )
