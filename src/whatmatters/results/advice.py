"""What to do with each parameter in the next study."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatmatters.data.distribution import Distribution
from whatmatters.data.study import Study
from whatmatters.plots.rankings import plot_advice
from whatmatters.results.base import Result, notebook_html
from whatmatters.text import digits_for, listed, number, printable, quoted, writable

_VERBS = {"minimize": "to minimise", "maximize": "to maximise", None: "for"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result):
    """One row a parameter: parameter, action, low, high, choices, drives and reason.

    Attributes
    ----------
    best : the best feasible trial, or the Pareto front, as rows of `Study.to_frame()`.
    along_front : with several objectives, each parameter's role along the front (``"moves"``,
        ``"same"``, ``"inert"`` or ``"unclear"``) and its value where each objective is best.
        Otherwise None.
    failures : a row for each way in which trials ended badly: ending (``"failed"``, ``"pruned"``
        or ``"infeasible"``), trials, share, parameters (those that drive it) and reason.
    directions : the objectives, each with ``"minimize"``, ``"maximize"``, or None if unknown.
    searched, space : each parameter's `Distribution` in this study, and in the next.
    beyond : ``"lower"`` or ``"higher"``, for each parameter to widen.
    """

    study: Study
    directions: dict[str, str | None]
    searched: dict[str, Distribution]
    space: dict[str, Distribution]
    beyond: dict[str, str]
    best: pd.DataFrame
    along_front: pd.DataFrame | None
    failures: pd.DataFrame

    @property
    def title(self) -> str:
        goals = [
            f"{verb} {', '.join(names)}"
            for way, verb in _VERBS.items()
            if (names := [name for name, its in self.directions.items() if its == way])
        ]
        return f"What to search next, {' and '.join(goals)}"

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

    def summary(self) -> pd.DataFrame:
        """The table to read: parameter, action, the next range or value as text, and reason."""
        shown = self.table[["parameter", "action", "reason"]].copy()
        ranges = [
            in_words(space) + (f", or {self.beyond[name]}" if name in self.beyond else "")
            for name, space in self.space.items()
        ]
        shown.insert(2, "next", ranges)
        return shown

    def remarks(self) -> list[str]:
        """The best trial in a sentence, and the notes."""
        if len(self.best) == 0 or None in self.directions.values():
            return list(self.notes)
        if len(self.directions) > 1:
            return [f"Trials on the Pareto front: {len(self.best):,}.", *self.notes]
        (name,) = self.directions
        trial, value = self.best["number"][0], number(float(self.best[name][0]), 6)
        return [f"The best trial is number {trial}, with {name} = {value}.", *self.notes]

    def __repr__(self) -> str:
        cells = self.summary().map(printable)
        left = cells.iloc[:, :3].map(printable, width=32)
        widths = left.map(len).max()
        lines = [printable(self.title)]
        for row, reason in zip(left.itertuples(index=False), cells["reason"], strict=True):
            start = "".join(f"{cell:{width}}  " for cell, width in zip(row, widths, strict=True))
            indents: Any = {"initial_indent": start, "subsequent_indent": " " * len(start)}
            lines.append(textwrap.fill(reason, max(100, len(start) + 45), **indents))
        return writable("\n".join([*lines, *map(printable, self.remarks())]))

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            body = self.summary().to_html(index=False)
        return notebook_html(self.title, body, self.remarks())

    def plot(self, ax: Any = None) -> Any:
        """Draw each parameter's next range within the present one, and return the axes."""
        return plot_advice(self.summary(), self.searched, self.space, self.title, ax)


def in_words(space: Distribution) -> str:
    if space.choices is not None:
        return ", ".join(map(str, space.choices))
    ends = dict.fromkeys([space.low, space.high])
    digits = 15 if space.integer else digits_for(ends, 4, 17)
    return " to ".join(number(end, digits) for end in ends)
