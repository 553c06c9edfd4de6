"""The ways in for several models: one estimator over folds, and models side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whatmatters.arguments import Task
from whatmatters.engines.choose import EngineName
from whatmatters.engines.threads import count_threads
from whatmatters.explanation import Explanation, _seed, source_of
from whatmatters.results.models import ModelComparison

_MAX_MODELS = 30


def compare_models(models: Mapping[str, Explanation], *, loss: Any = None) -> ModelComparison:
    """Set the permutation importances and curves of several models of one target side by side.

    Parameters
    ----------
    models : dict
        From 2 to 30 explanations by name, from `explain`, `cross_explain` or `analyze`. Their
        features may differ. Two with the same y in the same order are compared row by row, which
        shows far smaller differences than their own intervals would.
    loss : str, scorer or callable, optional
        As for `permutation_importance`. By default the models' own, if they share one; otherwise
        the squared error, the Brier score or, without probabilities, the error rate.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = X.sum(axis=1)
    >>> both, one = (wm.explain(f, X, y) for f in (lambda X: X @ [1, 1], lambda X: X[:, 0]))
    >>> wm.compare_models({"both": both, "one": one}).differences.query("differs")["feature"][0]
    'x1'
    """
    from whatmatters.comparing import compare_sources

    if not isinstance(models, Mapping) or not all(
        isinstance(m, Explanation) for m in models.values()
    ):
        raise TypeError(
            "compare_models takes {name: explanation}, each from explain(), cross_explain() or "
            "analyze()."
        )
    named = {str(name): source_of(explanation) for name, explanation in models.items()}
    if not 2 <= len(named) == len(models) <= _MAX_MODELS:
        raise ValueError(
            f"compare_models takes from 2 to {_MAX_MODELS} models with different names; "
            f"got {len(named):,}."
        )
    return compare_sources(named, loss)


def cross_explain(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    loss: Any = None,
    offset: Any = None,
    positive: Any = None,
    feature_names: Sequence[str] | None = None,
    dummies: bool = True,
    task: Task | None = None,
    classes: Sequence[Any] | None = None,
    sample_weight: Any = None,
    cluster: Any = None,
    time: Any = None,
    engine: EngineName = "auto",
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    """Prepare to explain your own estimator by cross-validation, with no rows set aside.

    Losses and SHAP values come from the model that has not seen the row. Curves, variance and new
    rows get the mean of the models. Intervals and bands carry the spread between the models.

    Parameters
    ----------
    estimator : estimator, Pipeline or dict
        One to clone and fit, which is never changed; or what
        ``cross_validate(..., return_estimator=True, return_indices=True)`` gave for these rows.
    X, y
        All the rows, in memory, and their true values.
    cv : int, splitter or pairs of (train, test) positions, default 5
        A number gives scikit-learn's folds, stratified for a classifier. Sorted rows are shuffled
        first. Rows that share a unit or follow each other are held out in whole units or blocks.
        None is 5.
    groups : array-like or str, optional
        For a grouped splitter: labels, or the column that holds them, which is a feature only if
        the estimator picks it by name. `groups` and `cluster` each stand in for the other.
    params : dict, optional
        More arguments of the estimator's ``fit``. Those with a value for each row are split too,
        and each fit gets its own copy of a callback. Metadata routing is followed if it is on.
    sample_weight, offset
        As for `explain`, and they also go to the estimator's ``fit``.
    loss, positive, feature_names, dummies, task, classes, cluster, time, engine, n_jobs
        As for `explain`.
    random_state : int, default 0
        Seeds the folds, the shuffles, and the estimator where its own ``random_state`` is None.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> ex = wm.cross_explain(LinearRegression(), X, X[:, 1])
    >>> list(ex.permutation_importance().top(1))
    ['x1']
    """
    from whatmatters.sources.cross import cross_source

    source = cross_source(
        estimator,
        X,
        y,
        cv=cv,
        groups=groups,
        params=params,
        loss=loss,
        offset=offset,
        positive=positive,
        feature_names=feature_names,
        dummies=dummies,
        task=task,
        classes=classes,
        sample_weight=sample_weight,
        cluster=cluster,
        time=time,
        engine=engine,
        n_threads=count_threads(n_jobs),
        seed=_seed(random_state),
    )
    return Explanation(source)
