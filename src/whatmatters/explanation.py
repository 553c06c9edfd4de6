"""The two ways in, and the object that they give."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import numpy as np

from whatmatters.arguments import Features, Task, Transform, choose
from whatmatters.diagnostics.cross_checks import cross_checks
from whatmatters.diagnostics.findings import findings
from whatmatters.diagnostics.headline import Measure, headline
from whatmatters.effects.accumulated_local_effects import accumulated_local_effects
from whatmatters.effects.anova import anova
from whatmatters.effects.conditional_expectation import conditional_expectation
from whatmatters.effects.ice import ice
from whatmatters.effects.interactions import interactions
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.effects.partial_dependence import partial_dependence
from whatmatters.engines.choose import EngineName
from whatmatters.engines.threads import count_threads, one_blas_thread
from whatmatters.importance.compare import compare
from whatmatters.importance.drop_column import drop_column_importance
from whatmatters.importance.groups import feature_groups
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.judging import Grouping
from whatmatters.importance.noise_probe import noise_probe
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.shap import shap
from whatmatters.importance.variance import variance_importance
from whatmatters.reporting.page import render_report, target_names
from whatmatters.results.base import Fit
from whatmatters.results.models import ModelComparison
from whatmatters.results.report import Report, card, deliver
from whatmatters.source import Source
from whatmatters.sources.model import model_source
from whatmatters.statistics.floor import LOGARITHMIC
from whatmatters.text import option

P = ParamSpec("P")
T = TypeVar("T")

Recipe = Literal["tunny"]


def _bound(method: Callable[Concatenate[Source, P], T]) -> Callable[Concatenate[Explanation, P], T]:
    form = signature(method)

    @wraps(method, updated=())
    def ask(self: Explanation, /, *args: P.args, **kwargs: P.kwargs) -> T:
        source = source_of(self)
        try:  # here, or the error would name whichever private function serves this source
            call = form.bind(source, *args, **kwargs)
        except TypeError as error:
            names = ", ".join(f"{name}=" for name in list(form.parameters)[1:]) or "nothing"
            raise TypeError(f"{ask.__name__}(): {error}. It takes {names}.") from None
        if source.dummies is not None:
            _name_features(source, call.arguments)
            args, kwargs = call.args[1:], call.kwargs  # type: ignore[assignment]
        if source.calls_users_model:
            return method(source, *args, **kwargs)
        with one_blas_thread:
            return method(source, *args, **kwargs)

    return ask


def _name_features(source: Source, arguments: dict[str, Any]) -> None:
    """Put each dummy column's feature in its place."""
    for name in arguments.keys() & {"features", "feature", "other", "by"}:
        if name != "by" or isinstance(arguments[name], str):  # it may be labels
            arguments[name] = source.named(arguments[name])


def _direct(
    method: Callable[Concatenate[Source, P], T],
) -> Callable[Concatenate[Explanation, P], T]:
    """For a method that checks the source and reads names itself, only where it must."""

    @wraps(method, updated=())
    def ask(self: Explanation, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._source, *args, **kwargs)

    return ask


class Explanation:
    """A model and its rows, ready for questions. Made by `explain` or `analyze`."""

    def __init__(self, source: Source) -> None:
        self._source = source

    # Each method is a function of a source, in a file of its own.
    permutation_importance = _bound(permutation_importance)
    drop_column_importance = _bound(drop_column_importance)
    noise_probe = _bound(noise_probe)
    impurity_importance = _bound(impurity_importance)
    variance_importance = _bound(variance_importance)
    cross_checks = _bound(cross_checks)
    shap = _direct(shap)
    feature_groups = _bound(feature_groups)
    compare = _bound(compare)
    partial_dependence = _bound(partial_dependence)
    joint_dependence = _bound(joint_dependence)
    ice = _bound(ice)
    accumulated_local_effects = _bound(accumulated_local_effects)
    conditional_expectation = _bound(conditional_expectation)
    interactions = _bound(interactions)
    anova = _bound(anova)
    findings = _bound(findings)

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        measure: Measure = "permutation",
        groups: Grouping = None,
    ) -> Path | Report:
        """Write one HTML page or, with no path, show it in a notebook. See `whatmatters.report`."""
        return report(self, path, title=title, measure=measure, groups=groups)

    @property
    def fit(self) -> Fit | None:
        """How well the model predicts the held-out rows; None without y."""
        return source_of(self).fit

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return self._source.features

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that `analyze` did not use, each with the reason."""
        return dict(self._source.left_out)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed about the data."""
        return self._source.notes

    @property
    def transform(self) -> str | None:
        """``"log"`` or ``"rank"``, where `analyze` fitted and judged the target on that scale."""
        return self._source.origin.transform

    @property
    def engine(self) -> str:
        """``"trees"`` or ``"stages"`` (weights) if the model is read, else ``"predict"``."""
        return self._source.engine.name

    @property
    def engine_reason(self) -> str:
        """Why that engine, in a sentence."""
        return self._source.engine.reason

    def __repr__(self) -> str:
        size = f"{len(self.features):,} features, {len(self._source.data):,} rows"
        return f"<Explanation: {size}{'' if self.fit is None else f'; {self.fit}'}>"

    def _repr_html_(self) -> str:
        return card(repr(self)[1:-1])


def source_of(explanation: Explanation) -> Source:
    """Its source, once that is known to be as it was."""
    explanation._source.check_unchanged()
    return explanation._source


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
        Rows that the model was not fitted on. The features are its own columns; an array's are
        named ``x0``, ``x1``, ... A Series or list of texts is one feature.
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
    source = model_source(
        model,
        X,
        y,
        train=train,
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
    from whatmatters.sources.classical import table_source
    from whatmatters.sources.tunny import tunny_source

    choose(recipe, Recipe | None, "recipe")
    choose(transform, Transform, "transform")
    n_threads, seed = count_threads(n_jobs), _seed(random_state)
    is_amount = isinstance(loss, str) and loss in LOGARITHMIC
    task = task or ("regression" if is_amount else None)  # counts from 0 to 3 look like classes
    selection = take_in(data, target, features, task, cluster, time, feasible_only, seed)
    selection.positive = positive
    if recipe == "tunny":
        if time is not None:
            raise ValueError(f"Tunny's recipe knows no series. Leave out {option('time')}.")
        if loss is not None or transform not in ("auto", None):
            name = option("transform" if loss is None else "loss")
            raise ValueError(f"Tunny's recipe has its own loss and scale. Leave out {name}.")
        return Explanation(tunny_source(selection, n_threads, seed))
    # A named loss is one of the target as it is. One of ratios still gains from a logarithmic fit.
    if loss is not None and not is_amount and transform == "auto":
        transform = None
    screening = screen(
        selection, transform=transform, keep_outliers=keep_outliers, has_own_loss=loss is not None
    )
    source = table_source(screening, n_threads, seed, small_seed=_seed(0))
    if loss is not None:
        source.judge_by(loss)
    return Explanation(source)


def report(
    source: Explanation | ModelComparison | Mapping[str, Explanation | str],
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    measure: Measure = "permutation",
    groups: Grouping = None,
) -> Path | Report:
    """Write one self-contained HTML page, to be read offline, on a phone or on paper.

    Parameters
    ----------
    source : Explanation, a dict of them by name, or ModelComparison
        Several targets share one page. In place of an explanation, a dict may hold a sentence
        that says why there is none.
    path : str or Path, optional
        The file appears whole or not at all. It may replace an HTML page, but nothing else.
        Without a path, the page is returned for a notebook to show.
    title : str, optional
        A line above the heading, such as the data's source.
    measure : str, default "permutation"
        What the ranking shows. Otherwise ``"impurity"``, ``"variance"``, ``"shap"``,
        ``"drop-column"``, ``"conditional"`` or ``"noise-probe"``.
    groups : dict or "auto", optional
        Features to rank as one, as ``{name: [columns]}``.

    Returns
    -------
    Path or Report
        The file that was written, or the page itself.
    """
    if isinstance(source, ModelComparison):
        if measure != "permutation" or groups is not None:
            raise ValueError(
                "A comparison of models has its ranking. Leave out measure and groups."
            )
        return source.report(path, title=title)
    if isinstance(source, Explanation):
        source = {target_names(source._source): source}
    if not isinstance(source, Mapping) or not all(
        isinstance(one, Explanation | str) for one in source.values()
    ):
        raise TypeError("report takes what explain() or analyze() returns, or a dict of those.")
    if not source:
        raise ValueError("There is nothing to report. Pass at least one {name: explanation}.")
    named = {name: one if isinstance(one, str) else source_of(one) for name, one in source.items()}
    return deliver(partial(render_report, named, title, headline(measure, groups)), path)
