"""A study's trials as a selection."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Task, match_name
from whatmatters.data.columns import is_number
from whatmatters.data.distribution import Distribution
from whatmatters.data.study import Study
from whatmatters.preparation.columns import typed
from whatmatters.preparation.selection import Selection
from whatmatters.text import choices, listed, option

# What can be the target beside an objective, and the other words for it.
OUTCOMES = {
    "failed": ("failed", "failure", "fail"),
    "pruned": ("pruned", "pruning"),
    "infeasible": ("infeasible", "infeasibility"),
}
_STATES = {"FAIL": "failed", "FAILED": "failed"}
_CROWDED = 0.25  # of a range, for the middle half of the trials; an even spread takes 0.5


def from_study(study: Study, target: Any, feasible_only: bool, seed: int) -> Selection:
    name = target_name(study, target)
    state = study.trials["state"].astype(str).map(lambda s: _STATES.get(s, s.lower()))
    feasible = pd.Series(
        pd.NA if study.feasible is None else study.feasible, state.index, "boolean"
    )
    columns, used = dict(study.inputs.items()), ["complete"]
    task: Task | None
    if name in study.objectives:
        values = typed(study.trials[name])
        task = "regression" if is_number(values) else None
    elif name == "infeasible":
        if study.feasible is None:
            raise ValueError("The study records no constraints, so no trial is infeasible.")
        values, task = ~feasible, "classification"
    else:
        values, task = state == name, "classification"
        used += ["pruned", name]
    selection = Selection(columns, name, values, study, task, [study.assumed] * bool(study.assumed))
    for other in sorted(set(state) - set(used)):
        selection.drop(state == other, other)
    if study.feasible is not None:
        infeasible = ~feasible.fillna(True) & selection.kept
        if feasible_only or (name == "infeasible" and name not in study.objectives):
            selection.drop(feasible.isna(), "no constraints recorded")
        if feasible_only:
            selection.drop(infeasible, "infeasible")
        elif infeasible.any() and name in study.objectives:
            selection.notes.append(
                f"Trials that break a constraint are included ({infeasible.sum():,}); "
                f"{option('feasible_only', True)} leaves them out."
            )
    if len(used) > 1:
        _fill_unasked(selection, study, seed)
    return selection


def target_name(study: Study, target: Any) -> str:
    """The objective or the outcome that `target` means."""
    if target is None:
        if len(study.objectives) == 1:
            return study.objectives[0]
        raise ValueError(
            f"The study has {len(study.objectives)} objectives, so name one as the target. "
            f"Choose from {choices(study.objectives)}."
        )
    outcomes = {word: name for name, words in OUTCOMES.items() for word in words}
    names = outcomes | {name: name for name in study.objectives}
    if target not in study.objectives:
        target = re.sub(r"(?i)^(out:\s*|values_(?=\D))", "", str(target)).replace(
            "values_", "value_"
        )
    return names[match_name(target, list(names), "objective")]


def _fill_unasked(selection: Selection, study: Study, seed: int) -> None:
    """Draw the parameters that a trial stopped before asking for: such a gap gives its end away."""
    rng, rows, filled = np.random.default_rng(seed), selection.rows, []
    for name in study.parameters:
        column = selection.columns[name]
        gaps = column.isna().to_numpy() & selection.kept
        if name not in study.conditional and 0 < gaps.sum() < len(rows):
            source = np.arange(len(column))
            source[gaps] = rng.choice(rows[~gaps[rows]], gaps.sum())
            selection.columns[name] = column.take(source).reset_index(drop=True)
            filled.append(name)
    if filled:
        selection.notes.append(
            f"Some trials stopped before they asked for {listed(filled, 10, str)}, and were given "
            "values from other trials."
        )


def where_trials_lie(study: Study, frame: pd.DataFrame) -> list[str]:
    """A note, if the ranges are declared: the fit says little about where no trial went."""
    ranges = {name: study.distributions[name] for name in frame if name in study.distributions}
    if not ranges:
        return []
    places = [crowd(name, frame[name].dropna(), declared) for name, declared in ranges.items()]
    if not (found := [place for place in places if place]):
        return ["The trials are spread over the declared ranges."]
    return [
        f"The trials crowd: {listed(found, 3, str)}. The fit is measured where they lie, "
        "and may be much worse in the rest of the space."
    ]


def crowd(name: str, values: pd.Series, declared: Distribution) -> str | None:
    """Where a parameter's values crowd, in words, if they do."""
    if values.empty:
        return None
    if declared.choices is not None:
        shares = values.value_counts(normalize=True)
        favoured = shares.iloc[0] > 1 / len(declared.choices) + _CROWDED
        return f"{shares.iloc[0]:.0%} have {name} = {shares.index[0]}" if favoured else None
    low, high = np.quantile(values.to_numpy(float), [0.25, 0.75], method="nearest")
    margin = (declared.step or 0) / 2
    ends = np.array([[low, declared.low], [high, declared.high]]) + np.array([[-margin], [margin]])
    middle, whole = np.diff(np.log(ends) if declared.log else ends, axis=0)[0]
    if middle >= _CROWDED * whole:
        return None
    return f"half have {name} from {low:.3g} to {high:.3g}, {middle / whole:.0%} of its range"
