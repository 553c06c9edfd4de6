"""The ranking that the page and the command lead with, by the measure that the user chose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from whatmatters.arguments import as_list, choose, match_name
from whatmatters.diagnostics.evidence import only_together, ranking
from whatmatters.errors import Unavailable
from whatmatters.importance.compare import METHODS, Groups, quick_for_shap, tries_coalitions, whose
from whatmatters.importance.judging import Grouping, choose_groups
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.refitting import noise_probe
from whatmatters.results.importance import Importance, shares
from whatmatters.source import Source, remembered
from whatmatters.text import listed, option, quoted

Measure = Literal[
    "permutation", "impurity", "variance", "shap", "drop-column", "conditional", "noise-probe"
]

_SHAP_ROWS, _COALITION_ROWS, _CALLED_ROWS = 10_000, 300, 100


class Headline:
    """What the user chose to be shown. Called with a source, it ranks that once.

    The table has feature, importance, low, high, share and verdict, whatever the measure. The
    interval is missing where the measure has none.
    """

    def __init__(
        self,
        measure: Measure = "permutation",
        groups: Grouping = None,
        n_repeats: int | None = None,
        pairs: Sequence[Sequence[str]] = (),
    ) -> None:
        name: Any = str(measure).lower().replace("_", "-")
        choose(name, Measure, "measure")
        if groups and name in ("variance", "noise-probe"):
            raise ValueError(
                f"{option('measure', name)} is of single features. "
                f"Leave out {option('groups', flag='--group')}, or choose another measure."
            )
        if n_repeats and name not in ("permutation", "conditional", "noise-probe"):
            raise ValueError(f"{option('measure', name)} shuffles nothing. Leave out --repeats.")
        self._name, self._groups, self._pairs = name, groups or None, pairs
        self._more = {"n_repeats": n_repeats} if n_repeats else {}
        self._ranked, self._joined = remembered(self._rank), remembered(self._join)

    def __call__(self, source: Source) -> Importance:
        return self._ranked(source)

    def for_reading(self, source: Source) -> Importance:
        """In the usual ranking, features that matter only together are one."""
        is_usual = self._name == "permutation" and not self._groups
        return self._joined(source) if is_usual and only_together(source) else self(source)

    def pairs(self, source: Source) -> list[list[str]]:
        """Those that are to be drawn, whether or not they act together."""
        return [[_feature(source, name, "pair") for name in pair] for pair in self._pairs]

    def _join(self, source: Source) -> Importance:
        groups = {" + ".join(members): members for members in only_together(source)}
        return _by_measure("permutation", source, groups, **self._more)

    def _rank(self, source: Source) -> Importance:
        try:
            return _by_measure(self._name, source, _members(source, self._groups), **self._more)
        except Unavailable as error:
            if self._name == "permutation":
                raise
            chosen = option("measure", self._name)
            raise Unavailable(f"{chosen} cannot be used here. {error}") from None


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


def _feature(source: Source, typed: str, within: str = "group") -> str:
    dummies = source.dummies.owners if source.dummies else {}
    name = source.named(
        match_name(typed, [*source.features, *dummies, *source.left_out], "feature")
    )
    if name not in source.features:
        raise ValueError(
            f"{quoted(name)} is left out ({source.left_out[name]}), so it cannot be in a {within}."
        )
    return str(name)


def _by_measure(name: str, source: Source, groups: Groups | None, **more: Any) -> Importance:
    if name == "noise-probe":
        return _beside_noise(noise_probe(source, **more))
    if name == "permutation" and source.fit is None and not groups:
        unit = "share of the predictions' variance"
        return Importance(table=ranking(source), fit=None, measure="Variance importance", unit=unit)
    rank = METHODS[name.replace("-", "_")][0]
    if name == "shap":
        quick = quick_for_shap(source)
        n_rows = _COALITION_ROWS if tries_coalitions(quick) else _SHAP_ROWS
        result = rank(
            quick, groups=groups, max_rows=_CALLED_ROWS if quick.engine.calls_model else n_rows
        )
        result = replace(result, notes=tuple(dict.fromkeys((*result.notes, *whose(quick, source)))))
    elif more:
        result = permutation_importance(
            source, groups=groups, conditional=name == "conditional", **more
        )
    else:
        result = rank(source, groups=groups)
    return result if "verdict" in result.table else _with_verdicts(source, result, groups)


def _beside_noise(result: Importance) -> Importance:
    """The features, and the best of the probes as the mark to beat."""
    probe = result.table["probe"]
    table = result.table[~probe | (probe.cumsum() == 1)].reset_index(drop=True)
    table = table.drop(columns=["rank_low", "rank_high"], errors="ignore")
    table["share"] = shares(table["importance"].to_numpy())
    weak = table["feature"][~table["probe"] & ~table["beats_noise"]].tolist()
    note = f"No better than noise: {listed(weak)}." if weak else "Every feature beats the noise."
    return replace(result, table=table, notes=(*result.notes, note))


def _with_verdicts(source: Source, result: Importance, groups: Groups | None) -> Importance:
    """A measure that has no test of its own borrows the verdicts of permutation importance."""
    table, notes = result.table, result.notes
    if source.fit is None:
        verdicts = pd.Series(np.where(table["importance"] > 0, "used", "unused"))
    else:
        tested = _by_measure("permutation", source, groups).table.set_index("feature")["verdict"]
        verdicts = table["feature"].map(tested)
        notes += (f"{result.measure} has no test, so the verdicts are those of shuffling.",)
    first = ["feature", "importance", "low", "high", "share", "verdict"]
    table = table.assign(verdict=verdicts).reindex(columns=list(dict.fromkeys([*first, *table])))
    table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    return replace(result, table=table, notes=notes, groups=groups)
