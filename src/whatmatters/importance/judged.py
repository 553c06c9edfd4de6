"""What the measures that rest on a loss share: their groups of columns, and their result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from whatmatters.data.table import Features
from whatmatters.results.importance import Importance, ranking, shares
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments
from whatmatters.statistics.verdicts import judge
from whatmatters.subject import Subject

Grouping = Mapping[str, Iterable[str]] | str | None


def choose_groups(subject: Subject, features: Features, groups: Grouping) -> dict[str, list[int]]:
    """The columns behind each row of the result; `features` may name groups or their members."""
    table = subject.whole.sample.table
    if isinstance(groups, str) and groups == "auto":
        from whatmatters.importance.groups import auto_groups

        groups = auto_groups(subject)
    if groups is None:
        return {table.names[j]: [j] for j in table.select(features)}
    if not isinstance(groups, Mapping):
        raise ValueError(f'groups must be {{name: [columns]}} or "auto"; got {groups!r}.')
    chosen = {}
    for name, members in groups.items():
        listed = [members] if isinstance(members, str | int) else list(members or ())
        if not listed:
            raise ValueError(f"The group {name!r} is empty. Name at least one column.")
        chosen[str(name)] = table.select(listed)
    grouped = {j for members in chosen.values() for j in members}
    single = {name: [j] for j, name in enumerate(table.names) if j not in grouped}
    if clash := chosen.keys() & single.keys():
        raise ValueError(f"The group {min(clash)!r} has the name of another column. Rename it.")
    chosen |= single
    if features is None:
        return chosen
    one = isinstance(features, str) or not isinstance(features, Iterable)
    names: list[Any] = [features] if one else list(features)
    others = [name for name in names if name not in chosen]
    wanted = set(table.select(others) if others or not names else ())
    return {name: js for name, js in chosen.items() if name in names or wanted.intersection(js)}


def judged(
    subject: Subject,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    moments: Moments,
    order: Moments | None = None,
    notes: Sequence[str] = (),
    **extra: Any,
) -> Importance:
    """The result with its intervals and verdicts. `order` comes from `subject.ranked`.

    `extra` adds columns or replaces them.
    """
    fit, names = subject.fit, list(groups)
    skilled = not subject.cross_fitted or (fit is not None and fit.score > 0)
    found = judge(moments, cross_fitted=subject.cross_fitted, skilled=skilled, order=order)
    importance = extra.pop("importance", moments.mean)
    columns = {
        "low": found.pop("low").clip(max=importance),
        "high": found.pop("high").clip(min=importance),
        **({"std": extra.pop("std")} if "std" in extra else {}),
        "p_value": found.pop("p_value"),
        "share": shares(importance),
        "verdict": found.pop("verdict"),
    }
    table = ranking(names, importance, **(columns | extra | found))
    notes = list(notes)
    if order is not None:
        notes.append(
            "p_value and verdict are about the order of the trials; importance and its interval "
            "are in the objective's units."
        )
    elif not skilled:
        notes.append("The model does not beat a constant guess, so no effect is established.")
    if few := [name for name, marked in zip(names, found["few_rows"], strict=True) if marked]:
        listed = ", ".join(few[:5]) + f" and {len(few) - 5:,} more" * (len(few) > 5)
        notes.append(f"A few rows carry the estimate for {listed}: the interval may be too narrow.")
    members = {n: [subject.features[j] for j in js] for n, js in groups.items()}
    return Importance(
        table=table,
        fit=fit,
        notes=tuple(notes),
        measure=measure,
        unit=loss.unit,
        loss=loss.name,
        groups={name: held for name, held in members.items() if held != [name]},
    )
