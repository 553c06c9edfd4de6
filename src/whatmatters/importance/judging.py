"""What the measures that rest on a loss share: their groups of columns, and their result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, as_list
from whatmatters.arrays import Array, Bools, Floats
from whatmatters.importance.groups import all_groups
from whatmatters.results.importance import Importance, ranking, shares
from whatmatters.source import Fold, Source
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments
from whatmatters.statistics.ranking import Ndcg
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.statistics.relations import related
from whatmatters.statistics.verdicts import FEW, Doubt, judge
from whatmatters.text import listed

Grouping = Mapping[str, Iterable[str]] | Literal["auto"] | None

_TOLD = ("dependent_rows", "outliers")  # findings that changed the numbers
_TESTED_ROWS = 20_000
_COLUMNS = ["low", "high", "std", "p_value", "share", "verdict", "train_importance"]
_COLUMNS += ["rank_low", "rank_high", "few_rows"]


def choose_groups(source: Source, features: Features, groups: Grouping) -> dict[str, list[int]]:
    """The columns behind each row of the result; `features` may name groups or their members."""
    names = source.features
    if isinstance(groups, str) and groups == "auto":
        groups = all_groups(source).groups
    if groups is None:
        return {names[j]: [j] for j in source.select(features)}
    if not isinstance(groups, Mapping):
        raise ValueError(f'groups must be {{name: [columns]}} or "auto"; got {groups!r}.')
    chosen = {}
    for name, members in groups.items():
        if members is None or not (members := as_list(members)):
            raise ValueError(f"The group {name!r} is empty. Name at least one column.")
        chosen[str(name)] = source.select(members)
    grouped = {j for members in chosen.values() for j in members}
    single = {name: [j] for j, name in enumerate(names) if j not in grouped}
    if clash := chosen.keys() & single.keys():
        raise ValueError(f"The group {min(clash)!r} has the name of another column. Rename it.")
    chosen |= single
    if features is None:
        return chosen
    asked = as_list(features)
    others = [name for name in asked if name not in chosen]
    wanted = set(source.select(others) if others or not asked else ())
    return {name: js for name, js in chosen.items() if name in asked or wanted.intersection(js)}


def choose_loss(source: Source, loss: Any, folds: Sequence[Fold] = ()) -> Loss:
    if loss is None and not folds:
        return source.yardstick
    fold = (folds or source.folds)[0]
    chosen = as_loss(source.loss if loss is None else loss, fold.engine.predictor, fold.data)
    if isinstance(chosen, Ndcg):  # clusters that we found are no queries
        chosen.within(source.data.draw(2, 0).cluster)
    return source.made_finite(chosen, folds)


def with_verdicts(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    moments: Moments,
    notes: Sequence[str] = (),
    *,
    doubt: Doubt | None = None,
    skilled: bool | None = None,
    **extra: Any,
) -> Importance:
    """The result with its intervals and verdicts. `extra` adds columns or replaces them."""
    found, told = judged(source, loss, groups, moments, doubt, skilled)
    notes = [*notes, *told]
    if few := [name for name, marked in zip(groups, found["few_rows"], strict=True) if marked]:
        notes.append(
            f"A few rows carry the estimate for {listed(few, say=str)}: the interval may be too "
            "narrow."
        )
    found = {"importance": moments.mean, **extra, **found}
    return as_importance(source, measure, loss, groups, found, notes)


def judged(
    source: Source,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    moments: Moments,
    doubt: Doubt | None = None,
    skilled: bool | None = None,
    share: float = 1.0,
) -> tuple[dict[str, Array], list[str]]:
    """The columns that judge the moments of that `share` of the rows, and notes on them."""
    origin, rows = source.origin, source.effective_rows
    if skilled is None:
        skilled = not origin.cross_fitted or (source.fit is not None and source.fit.score > 0)
    # Of 20 blocks that we made ourselves, 6 often carry an estimate even where no row stands out.
    is_found = any(finding.kind == "dependent_rows" for finding in source.findings)
    is_void = not origin.held_out and source.train is not None
    found = judge(
        moments,
        cross_fitted=origin.cross_fitted,
        is_surrogate=origin.is_surrogate,
        skilled=skilled and not is_void,
        doubt=doubt,
        few=min(FEW, moments.n_units / 10) if is_found else FEW,
        effective_rows=None
        if rows is None
        else share * np.array([rows[js].min() for js in groups.values()]),
    )
    notes = []
    if is_void or not skilled:
        why = "does not beat a constant guess" if origin.held_out else "has seen these rows"
        notes.append(f"The model {why}, so no effect is established.")
    elif not origin.held_out:
        asked = found["verdict"] == "matters"
        found["verdict"][_memorised(source, groups, asked, moments.mean)] = "unclear"
        notes.append(
            "The model has seen these rows, so the scores are too high, and a feature matters only "
            "if the rows themselves show it, on its own or in a pair."
        )
    if isinstance(loss, Recalibrated):
        notes.append("The probabilities were off in level or slope, and were corrected first.")
        found["low"], found["high"] = loss.widened(found["low"], found["high"])
        found = {name: column for name, column in found.items() if not name.startswith("rank_")}
    return found, notes


def _memorised(
    source: Source, groups: Mapping[str, Sequence[int]], asked: Bools, importance: Floats
) -> Bools:
    """Which of the groups asked about may score only by noise that was learnt by heart."""
    rows, members = source.data.draw(_TESTED_ROWS, source.seed), list(groups.values())
    assert rows.y is not None
    targets = [
        pd.Series(y, dtype=float if target.classes is None else "category")
        for target, y in zip(source.targets, rows.y, strict=True)
    ]
    leading = [j for g in np.argsort(-importance, kind="stable") if asked[g] for j in members[g]]
    columns = {j: rows.column(j) for j in leading}
    found = related(columns, targets, len(source.features))
    return asked & np.array([found.isdisjoint(js) for js in members])


def as_importance(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    found: Mapping[str, Array],
    notes: Sequence[str] = (),
) -> Importance:
    """The result, with the columns of `found` in their usual order."""
    found = dict(found)
    importance = found.pop("importance")
    found.setdefault("share", shares(importance))
    found |= {"low": found["low"].clip(max=importance), "high": found["high"].clip(min=importance)}
    low, high = found["low"], found["high"]
    found.setdefault("rank_low", 1 + len(low) - np.searchsorted(np.sort(low), high, "right"))
    found.setdefault("rank_high", len(low) - np.searchsorted(np.sort(high), low, "left"))
    columns = {name: found[name] for name in _COLUMNS if name in found} | found
    table = ranking(list(groups), importance, **columns)
    return described(source, measure, loss, groups, table, notes)


def described(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    table: pd.DataFrame,
    notes: Sequence[str],
) -> Importance:
    notes = [*notes, *(f"{f.message} {f.advice}" for f in source.findings if f.kind in _TOLD)]
    members = {n: [source.features[j] for j in js] for n, js in groups.items()}
    return Importance(
        table=table,
        fit=source.fit,
        notes=tuple(notes),
        measure=measure,
        unit=loss.unit,
        loss=loss.name,
        groups={name: held for name, held in members.items() if held != [name]},
    )
