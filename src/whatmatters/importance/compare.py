"""The table of the measures of importance, and all of them side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from whatmatters.arguments import Features, as_list, choose, whole_number
from whatmatters.errors import Unavailable
from whatmatters.importance.groups import all_groups
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.permutation import permutation_importance, usual_importance
from whatmatters.importance.refitting import drop_column_importance
from whatmatters.importance.shap import shap, some_shap
from whatmatters.importance.variance import variance_importance
from whatmatters.results.importance import Comparison, Importance, Measure, shares
from whatmatters.source import Source

MeasureName = Literal[
    "permutation", "grouped", "conditional", "drop_column", "variance", "shap", "impurity"
]
Groups = dict[str, list[str]]

_SHAP_STEPS, _COMPILED_SHAP_STEPS = 1 << 25, 1 << 30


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
    wanted = list(METHODS) if measures is None else as_list(measures)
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
    names, notes = [source.features[j] for j in source.select(features)], []
    n_held_out = source.fit.n_rows if source.fit else 0
    if max_rows is not None and whole_number(max_rows, "max_rows", 2) < n_held_out:
        notes.append(f"Shuffling with the group or given the rest used {max_rows:,} random rows.")
    else:
        max_rows = None
    columns, about = {}, {}
    for name in wanted:
        rank, title, question = METHODS[name]
        used, n_rows = (for_shap, shap_rows) if name == "shap" else (source, max_rows)
        try:
            result = rank(used, features=names, max_rows=n_rows)
        except Unavailable as error:  # each method knows best what it needs
            notes.append(f"Without {name}: {error}")
            continue
        column, unit = "importance", result.unit.replace("predictions' ", "")
        if name == "impurity":  # whose own unit says little beside the other measures
            column, unit = "share", "share of the gain"
        columns[name] = result.table.set_index("feature")[column].reindex(names)
        about[name] = Measure(title, question, unit, name in ("variance", "impurity"), result.fit)
        if name == "shap" and (count := n_rows or len(some_shap(used).labels)) < len(used.data):
            notes.append(f"SHAP is the mean over {count:,} random rows.")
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
        return source.stand_in("impurity")
    except Unavailable:  # so few rows that their own values are quick enough
        return source


def whose(used: Source, source: Source) -> tuple[str, ...]:
    """A note on which of `analyze`'s models a measure came from; none for the user's model."""
    if not source.origin.is_surrogate:
        return ()
    own = tuple(note for note in used.notes if note not in source.notes)
    return own or (f"This comes from the main model. {used.engine.reason}",)


def _permutation(source: Source, groups: Groups | None = None, **_: Any) -> Importance:
    return permutation_importance(source, groups=groups) if groups else usual_importance(source)


def _grouped(source: Source, features: list[str], max_rows: int | None) -> Importance:
    """Each feature has the importance of its whole automatic group."""
    values = usual_importance(source).table.set_index("feature")["importance"].copy()
    every = all_groups(source).groups
    if not (groups := {name: held for name, held in every.items() if set(held) & set(features)}):
        raise Unavailable("No features go together closely enough to form a group.")
    result = permutation_importance(_fewer(source, max_rows), features=groups, groups=groups)
    for row in result.table.itertuples():
        values[groups[row.feature]] = row.importance
    return replace(result, table=values.reset_index())


def _conditional(source: Source, max_rows: int | None = None, **options: Any) -> Importance:
    return permutation_importance(_fewer(source, max_rows), conditional=True, **options)


def _fewer(source: Source, max_rows: int | None) -> Source:
    return source if max_rows is None else source.sampled(max_rows)


def _drop_column(source: Source, max_rows: int | None = None, **options: Any) -> Importance:
    return drop_column_importance(source, **options)


def _variance(source: Source, **_: Any) -> Importance:
    """Total shares, or main ones where there are no others; the mean over the outputs."""
    found = variance_importance(source)
    means = found.table.drop(columns="output").groupby("feature", sort=False).mean()
    part = "total" if means["total"].notna().any() else "main"
    table = means.rename(columns={part: "importance", f"{part}_low": "low", f"{part}_high": "high"})
    table = table[["importance", "low", "high"]].assign(share=shares(means[part].to_numpy()))
    return Importance(
        table=table.join(means[["main", "total"]]).reset_index(),
        fit=found.fit,
        notes=(f"{found.title}.", *found.notes),
        measure="Variance importance",
        unit=f"{part} share of the predictions' variance",
    )


def _shap(
    source: Source, groups: Groups | None = None, max_rows: int | None = None, **_: Any
) -> Importance:
    options: Any = {"max_rows": max_rows, "groups": groups, "keep_values": False}
    found = some_shap(source) if max_rows is None else shap(source, **options)
    measure, unit = "SHAP importance", "mean absolute SHAP value"
    return Importance(
        table=found.table, fit=found.fit, notes=found.notes, measure=measure, unit=unit
    )


def _impurity(source: Source, groups: Groups | None = None, **_: Any) -> Importance:
    result = impurity_importance(source)
    if not groups:
        return result
    owners = {feature: name for name, held in groups.items() for feature in held}
    rows = result.table.groupby(result.table["feature"].replace(owners), sort=False)
    return replace(result, table=rows[["importance", "share"]].sum().reset_index())  # gains add up


# Each measure's function, title and question. A function takes a source and any of `features`,
# `groups` and `max_rows`, and ignores those that would not make it cheaper or do not apply.
METHODS: dict[str, tuple[Callable[..., Importance], str, str]] = {
    "permutation": (_permutation, "Shuffled alone", "How much does the model rely on it?"),
    "grouped": (_grouped, "With its group", "And on it together with its close relatives?"),
    "conditional": (_conditional, "Given the rest", "What does it add to the other features?"),
    "drop_column": (_drop_column, "Dropped", "How much worse is a model fitted without it?"),
    "variance": (_variance, "Variance", "How much of the predictions' variation involves it?"),
    "shap": (_shap, "SHAP", "How far does it move a typical prediction?"),
    "impurity": (_impurity, "Impurity", "How much did it help in training? This flatters noise."),
}
