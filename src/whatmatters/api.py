"""The ways in: a model, an estimator, a table or a study, and several models side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from whatmatters.arguments import Features, Task, Transform, as_seed, choose
from whatmatters.engines.choose import EngineName
from whatmatters.engines.threads import count_threads
from whatmatters.explanation import Explanation, source_of
from whatmatters.importance.permutation import n_established
from whatmatters.results.models import ModelComparison
from whatmatters.sources.given import Arguments
from whatmatters.sources.model import OutOfBag, model_source
from whatmatters.statistics.recalibration import LOGARITHMIC
from whatmatters.text import option

_MAX_MODELS = 30
Recipe = Literal["tunny"]


def explain(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    train: tuple[Any, ...] | None = None,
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
    out_of_bag: OutOfBag = "auto",
    engine: EngineName = "auto",
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    """Prepare to explain a fitted model on some rows.

    Parameters
    ----------
    model : estimator, Pipeline, Booster, PyTorch module, statsmodels result or function
        It is never changed, and always receives the kind of object and the dtypes of `X`.
    X : array, tensor, sparse matrix, or pandas, polars, Arrow or Dask frame
        Rows that the model was not fitted on, but see `out_of_bag`. The features are its own
        columns; an array's are named ``x0``, ``x1``, ... A Series or list of texts is one feature.
    y : array-like, optional
        The true values, which permutation importance and the fit need.
    train : (X, y), optional
        The training rows, for the methods that refit or that look for memorising, and for SHAP's
        background. Where `offset` is no column, theirs is a third item.
    loss : str, scorer or callable, optional
        What the fit, the verdicts, the findings and the report are measured in; the choices are
        those of `permutation_importance`. By default it suits the model's objective.
    offset : array-like or str, optional
        One number a row, or the column that holds it, which is added to the raw score before the
        link: ``base_margin``, ``init_score``, ``baseline``, or the logarithm of an exposure.
    positive : label, optional
        Which of two classes is the output, for curves, SHAP and metrics such as recall. By
        default the model's second.
    feature_names : list of str, optional
        Names for an array's columns.
    dummies : bool, default True
        Take dummy columns, such as ``kind_p`` and ``kind_q``, as the one feature ``kind``.
    task : {"regression", "classification"}, optional
        For a function or a Booster that leaves it open.
    classes : list, optional
        The labels of a function's or a Booster's classes, in the order of its probabilities.
    sample_weight : array-like, optional
        Each row's weight in losses and averages. A row of weight 0 is as good as absent.
    cluster : array-like, str or False, optional
        Labels for rows that belong together, or the column that holds them. Intervals then count
        clusters, not rows. By default they are sought in X and y; False says that there are none.
    time : str or array-like, optional
        The column that puts the rows in time, one time a row, or ``"rows"`` for their own order.
        Intervals then count blocks of the series. By default a column of dates or years is
        sought, and an order that only suggests a series makes some verdicts ``provisional``.
    out_of_bag : "auto" or bool
        A scikit-learn forest or bagged ensemble on its training rows is judged by the members
        that did not see each row. True raises an error where that cannot be done; False forbids it.
    engine : {"auto", "trees", "predict"}
        By default the model's trees or weights are read wherever that reproduces its predictions.
        ``"predict"`` always calls the model, which is slower.
    n_jobs : int, default -1
        Threads; -1 is one a core. The numbers do not depend on it.
    random_state : int, default 0
        Seeds the shuffles and every draw of rows.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> wm.explain(lambda X: 2 * X[:, 0], X, 2 * X[:, 0]).fit.grade
    'good'
    """
    terms = loss, offset, positive, feature_names, dummies, task, classes, sample_weight
    options = Arguments(*terms, cluster, time, engine, count_threads(n_jobs), as_seed(random_state))
    choose(out_of_bag, ("auto", True, False), "out_of_bag")
    return Explanation(model_source(model, X, y, train, options, out_of_bag))


def analyze(
    data: Any,
    target: str | None = None,
    *,
    features: Features = None,
    task: Task | None = None,
    loss: Any = None,
    positive: Any = None,
    recipe: Recipe | None = None,
    cluster: Any = None,
    time: Any = None,
    transform: Transform = "auto",
    keep_outliers: bool = False,
    feasible_only: bool = False,
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    """Prepare to explain a table or a study, by fitting a surrogate model to it.

    Losses come from rows that each of five models has not seen. Effects, variance and SHAP use
    one more model, fitted to all the rows. A designed experiment, or a table of under 100 rows
    whose target is a number, gets least squares and its exact tests where they serve.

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
    loss : str, scorer or callable, optional
        What the fit, the verdicts, the findings and the report are measured in; the choices are
        those of `permutation_importance`. It judges the surrogate, and does not train it.
    positive : label, optional
        Which of two classes is the output. By default the last in sorted order.
    recipe : {"tunny"}, optional
        Follow Tunny Dashboard's procedures instead.
    cluster : array-like, str or False, optional
        Labels for rows that belong together, or the column that holds them. By default, rows that
        share a unit or nearly repeat are found; False says that the rows are independent.
    time : str or array-like, optional
        As for `explain`. A series is held out in blocks, and its drift is not taken for an effect.
    transform : {"auto", "log", "rank", None}
        The scale on which the target is fitted and judged. By default a long-tailed one gets the
        logarithm or the ranks. Curves are always in the target's own units.
    keep_outliers : bool, default False
        Keep values that look like typing errors or codes, such as -999. By default they are
        set aside.
    feasible_only : bool, default False
        Leave out a study's trials that break a constraint.
    n_jobs : int, default -1
        Threads; -1 is one a core. The numbers do not depend on it.
    random_state : int, default 0
        Seeds the folds, the shuffles and every draw of rows. A table under 100 rows ignores it.
    """
    # Imported here, so that `explain` does not wait for them.
    from whatmatters.screening.intake import take_in
    from whatmatters.screening.screen import screen
    from whatmatters.sources.table import table_source
    from whatmatters.sources.tunny import tunny_source

    if np.asarray(target, object).ndim:
        raise TypeError(
            "target is the name of a column. Put the values in the table, as in "
            'analyze(X.assign(y=y), "y").'
        )
    choose(recipe, Recipe | None, "recipe")
    choose(transform, Transform, "transform")
    n_threads, seed = count_threads(n_jobs), as_seed(random_state)
    is_amount = isinstance(loss, str) and loss in LOGARITHMIC
    task = task or ("regression" if is_amount else None)  # counts from 0 to 3 look like classes
    draft = take_in(data, target, features, task, cluster, time, feasible_only, seed)
    draft.positive = positive
    if recipe == "tunny":
        if time is not None:
            raise ValueError(f"Tunny's recipe knows no series. Leave out {option('time')}.")
        if loss is not None or transform not in ("auto", None):
            name = option("transform" if loss is None else "loss")
            raise ValueError(f"Tunny's recipe has its own loss and scale. Leave out {name}.")
        return Explanation(tunny_source(draft, n_threads, seed))
    # A named loss is one of the target as it is. One of ratios still gains from a logarithmic fit.
    if loss is not None and not is_amount and transform == "auto":
        transform = None
    screening = screen(
        draft, transform=transform, keep_outliers=keep_outliers, has_own_loss=loss is not None
    )
    source = table_source(screening, n_threads, seed, as_seed(0), n_established)
    return Explanation(source if loss is None else source.with_loss(loss))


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

    terms = loss, offset, positive, feature_names, dummies, task, classes, sample_weight
    options = Arguments(*terms, cluster, time, engine, count_threads(n_jobs), as_seed(random_state))
    return Explanation(cross_source(estimator, X, y, cv, groups, params, options))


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
