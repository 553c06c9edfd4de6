"""What to do with each parameter in the next study."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from whatmatters.data.distribution import Distribution
from whatmatters.data.goals import objectives, wish
from whatmatters.data.study import Study
from whatmatters.plots.rankings import plot_advice
from whatmatters.results.base import Result, notebook_html
from whatmatters.results.code import as_code
from whatmatters.text import (
    digits_for,
    listed,
    number,
    printable,
    quoted,
    value_text,
    with_range,
    writable,
)

UNMET = "No setting in the region searched is predicted to meet the specifications."
_VERBS = {"minimize": "to minimise", "maximize": "to maximise", None: "for"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result):
    """One row a parameter: parameter, action, low, high, choices, drives and reason.

    Attributes
    ----------
    recommended : up to five settings to run next, the best first. Each result has its
        prediction, and NAME_low and NAME_high for a 95% interval that allows for the picking. It is
        for a study's next trial, or for a table's mean.
    best : the best feasible trial, or the Pareto front, as rows of `Study.to_frame()`, with each
        constraint's margin.
    along_front : with several objectives, each parameter's role along the front (``"moves"``,
        ``"same"``, ``"inert"`` or ``"unclear"``) and its value in each objective's best trial.
        Otherwise None.
    failures : a row for each way in which trials ended badly: ending (``"failed"``, ``"pruned"``
        or ``"infeasible"``), trials, share, parameters (those that drive it) and reason.
    directions : the results, each with what is wanted of it, or None if that is unknown.
    searched, space : each parameter's `Distribution` in this study, and in the next.
    beyond : ``"lower"`` or ``"higher"``, for each parameter to widen.
    is_of_table : whether it is on a plain table, whose rows `study` then holds.
    """

    study: Study
    directions: dict[str, Any]
    searched: dict[str, Distribution]
    space: dict[str, Distribution]
    beyond: dict[str, str]
    best: pd.DataFrame
    along_front: pd.DataFrame | None
    failures: pd.DataFrame
    recommended: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_of_table: bool = False

    @property
    def title(self) -> str:
        goals = [
            f"{verb} {', '.join(names)}"
            for way, verb in _VERBS.items()
            if (names := [name for name, its in self.directions.items() if its == way])
        ]
        others = [f"{n} {wish(its)}" for n, its in self.directions.items() if its not in _VERBS]
        start = "The best settings" if self.is_of_table else "What to search next"
        parts = " and ".join(goals), f"with {listed(others, 12, str)}" * bool(others)
        return ", ".join([start, *filter(None, parts)])

    @property
    def about(self) -> str:
        """The study's name, and how its trials ended."""
        counts = self.study.endings.value_counts()
        endings = listed([f"{count:,} {ending}" for ending, count in counts.items()], say=str)
        total = f"{counts.sum():,} trial{'s' * bool(counts.sum() != 1)}"
        told = f", all {counts.index[0]}" if len(counts) == 1 else f": {endings}"
        return f"Study {quoted(self.study.name)} has {total}{told}."

    def _named(self) -> pd.DataFrame:
        return self.table[["parameter"]]

    def distributions(self) -> dict[str, Any]:
        """The next search space as Optuna distributions, for `ask` in a new study.

        A frozen parameter has a range of one value.
        """
        from optuna import distributions

        def theirs(ours: Distribution) -> Any:
            if ours.choices is not None:
                return distributions.CategoricalDistribution(ours.choices)
            if ours.integer:
                ends = int(ours.low), int(ours.high)
                return distributions.IntDistribution(*ends, ours.log, int(ours.step or 1))
            low, high = ours.low, ours.high
            if ours.step and low < high:  # Optuna would take 0.1 + 0.2 for a part of a step
                low, high = float(f"{low:.14g}"), float(f"{high:.14g}")
            return distributions.FloatDistribution(low, high, ours.log, ours.step)

        renamed = self.study.renamed
        return {renamed.get(name, name): theirs(ours) for name, ours in self.space.items()}

    def sampler(self, base: Any = None) -> Any:
        """An Optuna sampler with which the same study goes on, within the advised space.

        Set it as ``study.sampler``; the objective stays as it is. It runs the `recommended`
        trials, and then asks `base`, which by default is Optuna's own. A widened range still ends
        where the objective's does.
        """
        from whatmatters.results.sampler import AdvisedSampler

        renamed, space = self.study.renamed, self.distributions()
        rows = self.recommended.iloc[:, : len(space)]
        first = [
            {name: value for name, value in zip(space, row, strict=True) if value == value}
            for row in rows.astype(object).to_numpy().tolist()
        ]
        frozen = self.table["parameter"][self.table["action"] == "freeze"]
        return AdvisedSampler(space, {renamed.get(name, name) for name in frozen}, first, base)

    def code(self) -> str:
        """The next search space as lines for an Optuna objective, with its conditions."""
        return as_code(self.study, self.space)

    def summary(self) -> pd.DataFrame:
        """The table to read: parameter, action, the next range or value as text, and reason."""
        shown = self.table[["parameter", "action", "reason"]].copy()
        ranges = [in_words(space) for space in self.space.values()]
        shown.insert(2, "next", ranges)
        return shown

    def remarks(self) -> list[str]:
        """The best trial and the best settings in a sentence each, and the notes."""
        found, names = [], list(objectives(self.directions))
        if len(self.best) and None not in self.directions.values() and not self.is_of_table:
            trial, value = self.best["number"][0], number(float(self.best[names[0]][0]), 6)
            found.append(
                f"Trials on the Pareto front: {len(self.best):,}."
                if names[1:]
                else f"The best trial is number {trial}, with {names[0]} = {value}."
            )
        told = [note for note in self.notes if not note.startswith(UNMET)]
        return [*found, *filter(None, [next_run(self)]), *told]

    def __repr__(self) -> str:
        cells = self.summary().map(printable)
        left = cells.iloc[:, :3].map(printable, width=32)
        widths = left.map(len).max()
        lines, remarks = [printable(self.title)], [*map(printable, self.remarks())]
        if self.is_of_table:  # whose answer is the settings
            lines, remarks = [*lines, *remarks], []
        for row, reason in zip(left.itertuples(index=False), cells["reason"], strict=True):
            start = "".join(f"{cell:{width}}  " for cell, width in zip(row, widths, strict=True))
            indents: Any = {"initial_indent": start, "subsequent_indent": " " * len(start)}
            lines.append(textwrap.fill(reason, max(100, len(start) + 45), **indents))
        return writable("\n".join([*lines, *remarks]))

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            body = self.summary().to_html(index=False)
        return notebook_html(self.title, body, self.remarks())

    def plot(self, ax: Any = None) -> Any:
        """Draw each parameter's next range within the present one, and return the axes."""
        return plot_advice(self.summary(), self.searched, self.space, self.title, ax)


def next_run(advice: Advice) -> str:
    """The first of the recommended settings and their results, in a sentence, if there are any."""
    for row in advice.recommended.head(1).astype(object).to_dict("records"):
        settings = [
            f"{name} = {'None' if row[name] is None else value_text(row[name], 4)}"
            for name in list(row)[: len(advice.space)]
            if row[name] == row[name]
        ]
        results = [
            f"{name} = {with_range(row[name], row[f'{name}_low'], row[f'{name}_high'])}"
            for name in advice.directions
        ]
        start = "Use" if advice.is_of_table else "Next try"
        if advice.notes and advice.notes[0].startswith(UNMET):
            start = f"{advice.notes[0]} For that, use"
        return f"{start} {listed(settings, 12, str)}, and expect {listed(results, 12, str)}."
    return ""


def in_words(space: Distribution) -> str:
    if space.choices is not None:
        return ", ".join(map(str, space.choices))
    ends = dict.fromkeys([space.low, space.high])
    digits = 15 if space.integer else digits_for(ends, 4, 17)
    return " to ".join(number(end, digits) for end in ends)


def margin_name(constraint: str) -> str:
    return f"margin_{constraint.removeprefix('constraint_')}"
