"""The measures of importance side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from whatmatters.arguments import Features, as_list, choose, whole_number
from whatmatters.errors import Unavailable
from whatmatters.importance.drop_column import drop_column_importance
from whatmatters.importance.groups import all_groups
from whatmatters.importance.impurity import as_trees, impurity_importance
from whatmatters.importance.permutation import permutation_importance, usual_importance
from whatmatters.importance.shap import shap, some_shap
from whatmatters.importance.variance import variance_importance
from whatmatters.results.importance import Comparison, Measure
from whatmatters.source import Source

MeasureName = Literal[
    "permutation", "grouped", "conditional", "drop_column", "variance", "shap", "impurity"
]
Measured = tuple[pd.Series, Any, str]  # values by feature, their result, and their unit

_SHAP_STEPS, _COMPILED_SHAP_STEPS = 1 << 25, 1 << 30


@dataclass(frozen=True)
class _Request:
    source: Source
    names: list[str]
    fewer: Source  # for the measures that shuffle again
    shap_rows: int | None
    for_shap: Source


def compare(
    source: Source,
    *,
    features: Features = None,
    measures: MeasureName | Sequence[MeasureName] | None = None,
    max_rows: int | None = None,
    shap_rows: int | None = None,
) -> Comparison:
    """Each feature's importance by every measure that this model and these rows allow.

    The measures answer different questions, so where they disagree, that is the finding: a feature
    that is costly to shuffle and cheap to drop has a stand-in.

    Parameters
    ----------
    features : a name or a list; None means all.
    measures : some of ``"permutation"``, ``"grouped"``, ``"conditional"``, ``"drop_column"``,
        ``"variance"``, ``"shap"`` and ``"impurity"``. By default all that are available, with a
        note for each that is not. Only ``"drop_column"`` refits the model.
    max_rows : random rows for ``"grouped"`` and ``"conditional"``; all by default.
    shap_rows : random rows for ``"shap"``: by default 500, or 83 where values are sampled.

    Returns
    -------
    Comparison
        One row a feature and one column a measure, each in its own units, sorted by the first.
        ``"grouped"`` is the permutation importance of the feature's whole automatic group.
    """
    wanted = list(_MEASURES) if measures is None else as_list(measures)
    return compared(source, features, wanted, max_rows, shap_rows, for_shap=source)


def compared(
    source: Source,
    features: Features,
    wanted: Sequence[str],
    max_rows: int | None,
    shap_rows: int | None,
    for_shap: Source,
) -> Comparison:
    """`compare`, with SHAP values that may come from another model of the same rows."""
    for name in wanted:
        choose(name, MeasureName, "measures")
    fewer, notes = source, []
    n_held_out = source.fit.n_rows if source.fit else 0
    if max_rows is not None and whole_number(max_rows, "max_rows", 2) < n_held_out:
        fewer = source.sampled(max_rows)
        notes.append(f"Shuffling with the group or given the rest used {max_rows:,} random rows.")
    request = _Request(
        source, [source.features[j] for j in source.select(features)], fewer, shap_rows, for_shap
    )
    columns, about = {}, {}
    for name in wanted:
        measure, title, question, is_share = _MEASURES[name]
        try:
            values, result, unit = measure(request)
        except Unavailable as error:  # each method knows best what it needs
            notes.append(f"Without {name}: {error}")
            continue
        columns[name] = values.reindex(request.names)
        about[name] = Measure(title, question, unit, is_share, result.fit)
        if name == "shap" and result.rows is not None:
            notes.append(f"SHAP is the mean over {len(result.rows):,} random rows.")
    if not columns:
        raise Unavailable(" ".join(notes))
    table = pd.DataFrame(columns).sort_values(next(iter(columns)), ascending=False, kind="stable")
    table = table.rename_axis("feature").reset_index()
    return Comparison(table=table, fit=source.fit, notes=tuple(notes), measures=about)


def tries_coalitions(source: Source) -> bool:
    """Whether its SHAP values have no closed form, as for kernels, networks and functions."""
    return source.engine.affordable_rows(1000) < 1000


def quick_for_shap(source: Source) -> Source:
    """The source itself, or trees beside a surrogate whose own values would take many seconds."""
    if not source.origin.is_surrogate or not tries_coalitions(source):
        return source
    n_rows = len(source.data)
    most = _SHAP_STEPS if source.engine.calls_model else _COMPILED_SHAP_STEPS
    # Rows times background rows times coalitions, each set against every row by a kernel.
    if (min(n_rows, 100) ** 2 * n_rows) << len(source.features) <= most:
        return source
    try:
        return as_trees(source)
    except Unavailable:  # so few rows that their own values are quick enough
        return source


def whose(used: Source, source: Source) -> tuple[str, ...]:
    """Which of our models a measure came from. The user's own needs no saying."""
    if not source.origin.is_surrogate:
        return ()
    own = tuple(note for note in used.notes if note not in source.notes)
    return own or (f"This comes from the main model. {used.engine.reason}",)


def _of(result: Any, unit: str | None = None, column: str = "importance") -> Measured:
    """A result's values, averaged over its outputs where it has several."""
    return result.table.groupby("feature")[column].mean(), result, unit or result.unit


def _grouped(request: _Request) -> Measured:
    values, every = _of(usual_importance(request.source))[0], all_groups(request.source).groups
    groups = {name: held for name, held in every.items() if set(held) & set(request.names)}
    if not groups:
        raise Unavailable("No features go together closely enough to form a group.")
    jointly = permutation_importance(request.fewer, features=groups, groups=groups)
    together, result, unit = _of(jointly)
    for name, members in groups.items():
        values[members] = together[name]
    return values, result, unit


def _variance(request: _Request) -> Measured:
    result = variance_importance(request.source)
    column = "total" if result.table["total"].notna().any() else "main"
    return _of(result, f"{column} share of the variance", column)


def _shap(request: _Request) -> Measured:
    source, n_rows = request.for_shap, request.shap_rows
    result = some_shap(source) if n_rows is None else shap(source, max_rows=n_rows)
    return _of(result, "mean absolute SHAP value")


# How to get each, its title, its question, and whether its values are shares.
_MEASURES: dict[str, tuple[Callable[[_Request], Measured], str, str, bool]] = {
    "permutation": (
        lambda r: _of(usual_importance(r.source)),
        "Shuffled alone",
        "How much does the model rely on it?",
        False,
    ),
    "grouped": (_grouped, "With its group", "And on it together with its close relatives?", False),
    "conditional": (
        lambda r: _of(permutation_importance(r.fewer, features=r.names, conditional=True)),
        "Given the rest",
        "What does it add to the other features?",
        False,
    ),
    "drop_column": (
        lambda r: _of(drop_column_importance(r.source, features=r.names)),
        "Dropped",
        "How much worse is a model fitted without it?",
        False,
    ),
    "variance": (
        _variance,
        "Variance",
        "How much of the predictions' variation involves it?",
        True,
    ),
    "shap": (_shap, "SHAP", "How far does it move a typical prediction?", False),
    "impurity": (
        lambda r: _of(impurity_importance(r.source), "share of the gain", "share"),
        "Impurity",
        "How much did it help in training? This flatters noise.",
        True,
    ),
}
