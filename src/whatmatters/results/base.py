"""What every result has: a table, the fit of the model behind it, and notes."""

from __future__ import annotations

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import pandas as pd

from whatmatters.arguments import Features, select, whole_number
from whatmatters.statistics.held_out import BRIER_SKILL, R_SQUARED, Skill
from whatmatters.stored import Stored
from whatmatters.text import printable, writable

_SHOWN = 15


@dataclass(frozen=True)
class Fit(Stored):
    """The model against a guess that ignores the features, on the rows that judge it.

    Attributes
    ----------
    score : the share of that guess's loss which the model saves. In squared error this is R², and
        for classes 1 - Brier / Brier of the base rates.
    n_rows : how many rows judged it.
    is_classifier : whether the model predicts classes.
    dropped : how many rows were left out, for each reason.
    """

    score: float
    n_rows: int
    is_classifier: bool = False
    dropped: dict[str, int] = field(default_factory=dict)
    other_skill: Skill | None = field(default=None, repr=False, compare=False)
    # A function until it is needed: the interval waits for the screening, and curves must not.
    _ends: Any = field(default=(math.nan, math.nan), repr=False, compare=False)

    def _stored(self) -> dict[str, Any]:
        if callable(self._ends):
            vars(self)["_ends"] = self._ends()
        return {"_ends": self._ends}

    @property
    def low(self) -> float:
        """The lower end of a 95% interval for the score on endless rows; NaN if there is none."""
        return float(self._stored()["_ends"][0])

    @property
    def high(self) -> float:
        """The upper end of that interval."""
        return float(self._stored()["_ends"][1])

    @property
    def skill(self) -> Skill:
        """What the score is called, and where its grades begin."""
        return self.other_skill or (BRIER_SKILL if self.is_classifier else R_SQUARED)

    @property
    def grade(self) -> Literal["good", "fair", "low"]:
        """``"good"``, ``"fair"`` or ``"low"``, with cuts that mean the same for every loss."""
        good, fair = self.skill.cuts
        return "good" if self.score >= good else "fair" if self.score >= fair else "low"

    @property
    def measure(self) -> str:
        """The name of the score, such as ``"R²"``."""
        return self.skill.name

    def __str__(self) -> str:
        measure = writable(self.measure)
        return f"{self.grade} fit ({measure} {self.score:.3f} on {self.n_rows:,} rows)"

    def __repr__(self) -> str:
        dropped = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
        return f"<Fit: {self}{f'. Left out: {dropped}' * bool(dropped)}>"


def notebook_html(heading: str, body: str, notes: Iterable[str] = ()) -> str:
    """How a result shows in a notebook. Only `body` is HTML already."""
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes stop notebooks from reading a name with $ in it as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{html.escape(heading)}</b></p>{body}{paragraphs}</div>"
    )


def _cell(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


class Lazy:
    """A dataclass's field that may be given a function, which makes its value at first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, holder: object, value: Any) -> None:
        holder.__dict__[self.name] = value

    def __get__(self, holder: object, owner: type) -> Any:
        if holder is None:
            return None
        if callable(value := holder.__dict__[self.name]):
            value = holder.__dict__[self.name] = value()
        return value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Stored, ABC):
    """A tidy table, the fit of the model behind it, and what the reader should know."""

    table: pd.DataFrame
    fit: Fit | None
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def title(self) -> str:
        """What was measured, with its loss or scale."""

    @abstractmethod
    def plot(self, ax: Any = None) -> Any:
        """Draw the result with matplotlib, and return the axes."""

    def to_frame(self) -> pd.DataFrame:
        """The result as a pandas table of its own."""
        return self.table.copy()

    def __iter__(self) -> Iterator[Any]:
        """The features in it, so that ``"age" in result`` works."""
        return iter(dict.fromkeys(self._named().to_numpy().ravel()))

    def _named(self) -> pd.DataFrame:
        """The columns that say which feature, or which pair, a row is about."""
        return self.table.filter(["feature", "other"])

    def _heading(self) -> str:
        return self.title if self.fit is None else f"{self.title}; {self.fit}"

    def _footnotes(self) -> list[str]:
        hidden = len(self.table) - _SHOWN
        more = f"... and {hidden:,} more row{'s' * (hidden > 1)} in to_frame()."
        return [more] * (hidden > 0) + list(self.notes)

    def __repr__(self) -> str:
        shown = self.table.head(_SHOWN).map(lambda v: printable(v, 40) if isinstance(v, str) else v)
        body = [shown.to_string(index=False, float_format=_cell)] if len(shown) else []
        lines = [printable(self._heading()), *body, *map(printable, self._footnotes())]
        return writable("\n".join(lines))

    def _repr_html_(self) -> str:
        body = self.table.head(_SHOWN).to_html(index=False, float_format=_cell)
        return notebook_html(self._heading(), body, self._footnotes())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking(Result):
    """Features or pairs, the most important first. ``result["age"]`` keeps some of them."""

    def __getitem__(self, features: Features) -> Self:
        if features is None:
            return self
        names = list(self)
        wanted = [names[j] for j in select(features, names)]
        return self._with_rows(self._named().isin(wanted).any(axis=1))

    def top(self, n: int) -> Self:
        """The first `n` features or pairs."""
        place = self.table.groupby(list(self._named()), sort=False).ngroup()
        return self._with_rows(place < whole_number(n, "n", 0))

    def _with_rows(self, kept: pd.Series) -> Self:
        return replace(self, table=self.table[kept].reset_index(drop=True))
