"""The ranking that the page and the command lead with, by the measure that the user chose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from whatmatters.arguments import as_list, choose, match_name
from whatmatters.diagnostics.evidence import ranking
from whatmatters.errors import Unavailable
from whatmatters.importance.compare import quick_for_shap, tries_coalitions, whose
from whatmatters.importance.drop_column import drop_column_importance
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.judging import Grouping, choose_groups
from whatmatters.importance.noise_probe import noise_probe
from whatmatters.importance.permutation import permutation_importance, usual_importance
from whatmatters.importance.shap import shap
from whatmatters.importance.variance import variance_importance
from whatmatters.results.importance import Importance, shares
from whatmatters.source import Source, remembered
from whatmatters.text import listed, option, quoted

Measure = Literal[
    "permutation", "impurity", "variance", "shap", "drop-column", "conditional", "noise-probe"
]
Headline = Callable[[Source], Importance]
Groups = dict[str, list[str]]

_SHAP_ROWS, _COALITION_ROWS, _CALLED_ROWS = 10_000, 300, 100


def headline(measure: Measure = "permutation", groups: Grouping = None) -> Headline:
    """A function that ranks each source once.

    Its table has feature, importance, low, high, share and verdict, whatever the measure. The
    interval is missing where the measure has none.
    """
    name: Any = str(measure).lower().replace("_", "-")
    choose(name, Measure, "measure")
    if groups and name in ("variance", "noise-probe"):
        raise ValueError(
            f"{option('measure', name)} is of single features. "
            f"Leave out {option('groups', flag='--group')}, or choose another measure."
        )
    return remembered(partial(_ranked, name, groups or None))


def _ranked(name: str, groups: Grouping, source: Source) -> Importance:
    try:
        return _MEASURES[name](source, groups=_members(source, groups))
    except Unavailable as error:
        if name == "permutation":
            raise
        raise Unavailable(f"{option('measure', name)} cannot be used here. {error}") from None


def _members(source: Source, groups: Grouping) -> Groups | None:
    """The features in each group, which the user may have typed in another letter case."""
    if groups is None:
        return None
    if isinstance(groups, dict):
        groups = {
            name: [_feature(source, m) for m in as_list(held)] for name, held in groups.items()
        }
    chosen = choose_groups(source, None, groups)
    members = {name: [source.features[j] for j in held] for name, held in chosen.items()}
    counts = Counter(feature for held in members.values() for feature in held)
    if twice := [feature for feature, count in counts.items() if count > 1]:
        raise ValueError(f"{quoted(twice[0])} is in two groups. Leave it out of one.")
    return {name: held for name, held in members.items() if held != [name]} or None


def _feature(source: Source, typed: str) -> str:
    dummies = source.dummies.owners if source.dummies else {}
    name = source.named(
        match_name(typed, [*source.features, *dummies, *source.left_out], "feature")
    )
    if name not in source.features:
        raise ValueError(
            f"{quoted(name)} is left out ({source.left_out[name]}), so it cannot be in a group."
        )
    return str(name)


def _permutation(source: Source, groups: Groups | None) -> Importance:
    if groups:
        return permutation_importance(source, groups=groups)
    if source.fit is not None:
        return usual_importance(source)
    unit = "share of the predictions' variance"
    return Importance(table=ranking(source), fit=None, measure="Variance importance", unit=unit)


def _impurity(source: Source, groups: Groups | None) -> Importance:
    result = impurity_importance(source)
    if groups:  # gains add up
        owners = {feature: name for name, held in groups.items() for feature in held}
        rows = result.table.groupby(result.table["feature"].replace(owners), sort=False)
        result = replace(result, table=rows[["importance", "share"]].sum().reset_index())
    return _with_verdicts(source, result, groups)


def _shap(source: Source, groups: Groups | None) -> Importance:
    quick = quick_for_shap(source)
    n_rows = _COALITION_ROWS if tries_coalitions(quick) else _SHAP_ROWS
    n_rows = _CALLED_ROWS if quick.engine.calls_model else n_rows
    grouped: Any = {"groups": groups} if groups else {}
    found = shap(quick, max_rows=n_rows, keep_values=False, **grouped)
    result = Importance(
        table=found.table,
        fit=found.fit,
        notes=tuple(dict.fromkeys((*found.notes, *whose(quick, source)))),
        measure="SHAP importance",
        unit="mean absolute SHAP value",
    )
    return _with_verdicts(source, result, groups)


def _variance(source: Source, groups: None) -> Importance:
    found = variance_importance(source)
    means = found.table.drop(columns="output").groupby("feature", sort=False).mean()
    part = "total" if means["total"].notna().any() else "main"
    table = means[[part, f"{part}_low", f"{part}_high"]].set_axis(
        ["importance", "low", "high"], axis=1
    )
    table = table.assign(share=shares(means[part].to_numpy())).join(means[["main", "total"]])
    result = Importance(
        table=table.reset_index(),
        fit=found.fit,
        notes=(f"{found.title}.", *found.notes),
        measure="Variance importance",
        unit=f"{part} share of the predictions' variance",
    )
    return _with_verdicts(source, result, groups)


def _beside_noise(source: Source, groups: None) -> Importance:
    """The features, and the best of the probes as the mark to beat."""
    result = noise_probe(source)
    probe = result.table["probe"]
    table = result.table[~probe | (probe.cumsum() == 1)].reset_index(drop=True)
    table = table.drop(columns=["rank_low", "rank_high"], errors="ignore")
    table["share"] = shares(table["importance"].to_numpy())
    weak = table["feature"][~table["probe"] & ~table["beats_noise"]].tolist()
    note = f"No better than noise: {listed(weak)}." if weak else "Every feature beats the noise."
    return replace(result, table=table, notes=(*result.notes, note))


def _with_verdicts(source: Source, result: Importance, groups: Groups | None) -> Importance:
    """For a measure that has no test of its own."""
    table, notes = result.table, result.notes
    if source.fit is None:
        verdicts = pd.Series(np.where(table["importance"] > 0, "used", "unused"))
    else:
        tested = _permutation(source, groups).table.set_index("feature")["verdict"]
        verdicts = table["feature"].map(tested)
        notes += (f"{result.measure} has no test, so the verdicts are those of shuffling.",)
    first = ["feature", "importance", "low", "high", "share", "verdict"]
    table = table.assign(verdict=verdicts).reindex(columns=list(dict.fromkeys([*first, *table])))
    table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    return replace(result, table=table, notes=notes, groups=groups)


_MEASURES: dict[str, Callable[..., Importance]] = {
    "permutation": _permutation,
    "impurity": _impurity,
    "variance": _variance,
    "shap": _shap,
    "drop-column": drop_column_importance,
    "conditional": partial(permutation_importance, conditional=True),
    "noise-probe": _beside_noise,
}
