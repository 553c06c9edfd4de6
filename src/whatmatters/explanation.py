"""The two ways in, and the object that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from whatmatters.data.partitions import Partitions, is_partitioned, preview, some_labels
from whatmatters.data.sample import Sample
from whatmatters.data.table import Features, Table, as_table
from whatmatters.data.text import printable
from whatmatters.data.truth import as_sample, target_names
from whatmatters.effects.accumulated_local_effects import accumulated_local_effects
from whatmatters.effects.conditional_expectation import conditional_expectation
from whatmatters.effects.ice import ice
from whatmatters.effects.interactions import interactions
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.effects.partial_dependence import partial_dependence
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.threads import count_threads
from whatmatters.importance.compare import compare
from whatmatters.importance.cross_checks import cross_checks
from whatmatters.importance.drop_column import drop_column_importance
from whatmatters.importance.groups import feature_groups
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.noise_probe import noise_probe
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.shap import shap
from whatmatters.importance.variance import variance_importance
from whatmatters.models.predictor import Predictor, as_predictor
from whatmatters.reporting.findings import findings
from whatmatters.reporting.page import report
from whatmatters.subject import Part, Subject


class Explanation(Subject):
    """A model and its rows, ready for questions. Made by `explain` or `analyze`.

    Attributes
    ----------
    fit : how well the model predicts the held-out rows; None without y.
    features : the names of the features.
    left_out : the columns that `analyze` did not use, each with the reason.
    notes : what `analyze` assumed.
    """

    # Each method is a function of a subject, in a file of its own.
    permutation_importance = permutation_importance
    drop_column_importance = drop_column_importance
    noise_probe = noise_probe
    impurity_importance = impurity_importance
    variance_importance = variance_importance
    cross_checks = cross_checks
    shap = shap
    feature_groups = feature_groups
    compare = compare
    partial_dependence = partial_dependence
    joint_dependence = joint_dependence
    ice = ice
    accumulated_local_effects = accumulated_local_effects
    conditional_expectation = conditional_expectation
    interactions = interactions
    findings = findings
    report = report

    def __repr__(self) -> str:
        size = f"{len(self.features):,} features, {len(self.whole.sample):,} rows"
        return f"<Explanation: {size}{'' if self.fit is None else f'; {self.fit}'}>"

    @property
    def engine(self) -> str:
        """``"trees"`` or ``"predict"``. It changes the speed, never the answer."""
        return self.whole.engine.name

    @property
    def engine_reason(self) -> str:
        """Why that engine, in a sentence."""
        return self.whole.engine.reason


def _seed(random_state: Any) -> int:
    try:
        return int(np.random.default_rng(random_state).integers(1 << 31))
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be a whole number from 0, or None; got {random_state!r}."
        ) from None


def explain(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    train: tuple[Any, Any] | None = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    sample_weight: Any = None,
    cluster: Any = None,
    engine: str = "auto",
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    """Prepare to explain a fitted model on some rows.

    Parameters
    ----------
    model : estimator, Pipeline, Booster or function
        It is never changed, and always receives the kind of object and the dtypes of `X`.
    X : array, sparse matrix, or pandas, polars, Arrow or Dask frame
        Rows that the model was not fitted on. The features are its own columns; an array's are
        named ``x0``, ``x1``, ...
    y : array-like, optional
        The true values, which permutation importance and the fit need.
    train : (X, y), optional
        The training rows, for the methods that refit or that look for memorising.
    task : {"regression", "classification"}, optional
        For a function or a Booster that leaves it open.
    classes : list, optional
        The labels of a function's or a Booster's classes, in the order of its probabilities.
    sample_weight : array-like, optional
        Each row's weight in losses and averages.
    cluster : array-like or str, optional
        Labels for rows that belong together, or the column that holds them. Intervals then
        count clusters, not rows.
    engine : {"auto", "trees", "predict"}
        By default the trees are read wherever they reproduce the model.
    n_jobs : int, default -1
        Threads; -1 is one a core. The numbers do not depend on it.
    random_state : int, default 0
        Seeds the donors and every draw of rows.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> wm.explain(lambda X: 2 * X[:, 0], X, 2 * X[:, 0]).fit.grade
    'good'
    """
    n_threads, seed = count_threads(n_jobs), _seed(random_state)
    partitioned = is_partitioned(X)
    X, table = preview(X) if partitioned else (X, as_table(X))
    labels = some_labels(y) if is_partitioned(y) else y
    predictor = as_predictor(
        model, table, names=target_names(y), task=task, classes=classes, y=labels
    )
    given = table, y, predictor.targets, sample_weight, cluster
    sample = Partitions(X, *given) if partitioned else as_sample(*given)
    chosen = choose_engine(predictor, table, engine, 1 if partitioned else n_threads)
    part = Part(chosen, sample, None if train is None else _training(train, table, predictor))
    return Explanation(whole=part, held_out=(part,), n_threads=n_threads, seed=seed)


def _training(train: Any, like: Table, predictor: Predictor) -> Sample:
    if not isinstance(train, tuple | list) or len(train) != 2 or train[1] is None:
        raise ValueError("train must be the pair (X_train, y_train).")
    table = as_table(train[0], "train's X")
    if table.names != like.names:
        raise ValueError(
            "train's X must have the columns of X, in the same order: "
            f"{printable(', '.join(like.names), 200)}."
        )
    return as_sample(table, train[1], predictor.targets)


def analyze(
    data: Any,
    target: str | None = None,
    *,
    features: Features = None,
    task: str | None = None,
    recipe: str | None = None,
    cluster: Any = None,
    feasible_only: bool = False,
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    """Prepare to explain a table or a study, by fitting a surrogate model to it.

    Losses come from rows that each of five models has not seen. Effects, variance and SHAP use
    one more model, fitted to all the rows.

    Parameters
    ----------
    data : frame, Study, optuna.Study or path
        A table or a study, in memory or in a file.
    target : str, optional
        The column or objective to explain. It may be left out where there is one objective.
    features : list of str, optional
        By default every other column, except identifiers, free text and constants.
    task : {"regression", "classification"}, optional
        Guessed from the target by default.
    recipe : {"tunny"}, optional
        Follow Tunny Dashboard's procedures instead.
    cluster : array-like or str, optional
        Labels for rows that belong together, or the column that holds them.
    feasible_only : bool, default False
        Leave out a study's trials that break a constraint.
    n_jobs : int, default -1
        Threads; -1 is one a core. The numbers do not depend on it.
    random_state : int, default 0
        Seeds the folds, the donors and every draw of rows.
    """
    from whatmatters.surrogate.analysis import stand_in

    subject = stand_in(
        data,
        target,
        features=features,
        task=task,
        recipe=recipe,
        cluster=cluster,
        feasible_only=feasible_only,
        n_threads=count_threads(n_jobs),
        seed=_seed(random_state),
    )
    explanation = object.__new__(Explanation)
    vars(explanation).update(vars(subject))
    return explanation
