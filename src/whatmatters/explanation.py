"""What the user holds: a source, with each method bound to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from whatmatters.diagnostics.cross_checks import cross_checks
from whatmatters.diagnostics.findings import findings
from whatmatters.diagnostics.headline import Headline, Measure
from whatmatters.effects.accumulated_local_effects import accumulated_local_effects
from whatmatters.effects.anova import anova
from whatmatters.effects.interactions import interactions
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.effects.partial_dependence import conditional_expectation, ice, partial_dependence
from whatmatters.effects.predictions import predict
from whatmatters.engines.threads import one_blas_thread
from whatmatters.importance.compare import compare
from whatmatters.importance.groups import feature_groups
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.judging import Grouping
from whatmatters.importance.performance import performance
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.refitting import drop_column_importance, noise_probe
from whatmatters.importance.selection import select
from whatmatters.importance.shap import shap
from whatmatters.importance.variance import variance_importance
from whatmatters.reporting.page import render_report, target_names
from whatmatters.results.base import Fit
from whatmatters.results.models import ModelComparison
from whatmatters.results.report import Report, card, deliver
from whatmatters.source import Source

P = ParamSpec("P")
T = TypeVar("T")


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
        if not source.origin.is_surrogate and source.engine.calls_model:  # which may need BLAS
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
    select = _bound(select)
    performance = _bound(performance)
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
    predict = _bound(predict)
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
    return deliver(partial(render_report, named, title, Headline(measure, groups)), path)
