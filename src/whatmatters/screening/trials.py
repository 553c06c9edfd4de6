"""A study's trials as a draft of the rows and columns to use."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Task, match_name
from whatmatters.data.columns import is_number
from whatmatters.data.distribution import Distribution
from whatmatters.data.objectives import penalties
from whatmatters.data.study import Study, filled_inputs, outcomes_of
from whatmatters.screening.columns import typed
from whatmatters.screening.draft import Draft
from whatmatters.text import choices, listed, option

# What can be the target beside a result, and the other words for it.
OUTCOMES = {
    "failed": ("failed", "failure", "fail"),
    "pruned": ("pruned", "pruning"),
    "infeasible": ("infeasible", "infeasibility"),
}
# What a table's heading has before a result's name.
_HEADING = (
    r"(?i)^(out:\s*|values_(?=\D)|metrics\.|summary[./]|(in:)?attr_|(user|system)_attrs_"
    r"|UserAttribute )"
)
_UNCONSTRAINED = "The study records no constraints, so no trial is infeasible."
_CROWDED = 0.25  # of a range, for the middle half of the trials; an even spread takes 0.5


def from_study(study: Study, target: Any, feasible_only: bool, seed: int) -> Draft:
    name, state = target_name(study, target), study.endings
    is_result = name in study.results
    columns, used = dict(study.inputs.items()), ["complete"]
    task: Task | None
    if is_result:
        values = typed(study.results[name])
        task = "regression" if is_number(values) else None
    elif name == "infeasible":
        if study.feasible is None:
            raise ValueError(_UNCONSTRAINED)
        values, task = ~study.feasible.astype("boolean"), "classification"
    else:
        values, task = state == name, "classification"
        used += ["pruned", name]
    draft = Draft(columns, name, values, study, task, [study.assumed] * bool(study.assumed))
    draft.notes += _penalty_notes(study)
    draft.notes += [_UNCONSTRAINED] * (feasible_only and study.feasible is None)
    for other in sorted(set(state) - set(used)):
        draft.drop(state == other, other)
    if task == "regression" and name not in study.objectives:
        draft.drop(penalties(values.where(draft.kept).to_numpy(float), None), "penalty")
    infeasible = (outcomes_of(study) == "infeasible") & draft.kept
    if feasible_only and study.feasible is not None:
        draft.drop(study.feasible.isna(), "no constraints recorded")
        draft.drop(~study.feasible.fillna(True), "infeasible")
    elif infeasible.any() and name in study.objectives:
        draft.notes.append(
            f"Trials that break a constraint are included ({infeasible.sum():,}); "
            f"{option('feasible_only', True)} leaves them out."
        )
    if len(used) > 1:
        inputs = filled_inputs(study, draft.kept, np.random.default_rng(seed))
        draft.columns = dict(inputs.items())
        if filled := list(inputs.columns[inputs.count() > study.inputs.count()]):
            draft.notes.append(
                f"Some trials stopped before they asked for {listed(filled, 10, str)}, and were "
                "given values from other trials."
            )
    return draft


def target_name(study: Study, target: Any) -> str:
    """The objective, constraint, attribute or outcome that `target` means."""
    if target is None:
        if len(study.objectives) == 1:
            return study.objectives[0]
        raise ValueError(
            f"The study has {len(study.objectives)} objectives, so name one as the target. "
            f"Choose from {choices(study.objectives)}."
        )
    limits = list(study.constraints)
    names = {name.removeprefix("constraint_"): name for name in limits if not name[-1].isdigit()}
    names |= {"constraint": limits[0]} if len(limits) == 1 else {}
    names |= {word: name for name, words in OUTCOMES.items() for word in words}
    names |= {name: name for name in study.results}
    if target not in names:
        target = re.sub(_HEADING, "", str(target)).replace("values_", "value_")
        target = re.sub(r"(?i)^constraints?[:\[](.+?)\]?$", r"constraint_\1", target)
    return names[match_name(target, list(names), "objective")]


def _penalty_notes(study: Study) -> list[str]:
    notes = []
    for name, rows in study.penalised.items():
        if rows.any():
            values = pd.unique(study.trials[name][rows].astype(float))
            notes.append(
                f"Trials with a penalty for {name} ({listed(values, 3, '{:.6g}'.format)}) count as "
                f"failed: {rows.sum():,}."
            )
    return notes


def where_trials_lie(study: Study, frame: pd.DataFrame) -> list[str]:
    """A note, if the ranges are declared: the fit says little about where no trial went."""
    if not any(name in study.distributions for name in frame):
        return []
    if not (found := crowds(study, frame)):
        return ["The trials are spread over the declared ranges."]
    return [
        f"The trials are concentrated: {listed(found, 3, str)}. The fit is measured where they "
        "lie, and may be much worse in the rest of the space."
    ]


def crowds(study: Study, frame: pd.DataFrame) -> list[str]:
    ranges = {name: study.distributions[name] for name in frame if name in study.distributions}
    places = (crowd(name, frame[name].dropna(), declared) for name, declared in ranges.items())
    return [place for place in places if place]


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
