"""What a reader should know before trusting a ranking."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from whatmatters.plots.rankings import plot_findings
from whatmatters.results.base import Result, notebook_html
from whatmatters.text import printable, writable


class Finding(NamedTuple):
    """One row of the table."""

    kind: str
    features: list[str]
    severity: Literal["high", "medium", "low"]
    message: str
    advice: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings(Result):
    """Findings in plain words, the most serious first."""

    @property
    def title(self) -> str:
        count = len(self.table)
        return f"{count or 'No'} finding{'s' * (count != 1)}"

    def __iter__(self) -> Iterator[Finding]:
        return map(Finding._make, self.table.itertuples(index=False))

    def __contains__(self, item: object) -> bool:
        """Whether a finding is of that kind, or about that feature."""
        return any(item == finding.kind or item in finding.features for finding in self)

    def _paragraphs(self) -> list[str]:
        rows = self.table.itertuples()
        return [*(f"[{r.severity}] {r.kind}: {r.message} {r.advice}" for r in rows), *self.notes]

    def __repr__(self) -> str:
        wrapped = (textwrap.fill(p, 100, subsequent_indent="    ") for p in self._paragraphs())
        return writable("\n".join([printable(self._heading()), *wrapped]))

    def _repr_html_(self) -> str:
        return notebook_html(self._heading(), "", self._paragraphs())

    def plot(self, ax: Any = None) -> Any:
        """List the findings, each with its severity's colour, and return the axes."""
        return plot_findings(self.table, self.title, ax)
