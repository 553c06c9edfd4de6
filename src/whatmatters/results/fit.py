"""How well the model behind a result predicts."""

from dataclasses import dataclass, field
from typing import Literal

from whatmatters.statistics.skill import BRIER_SKILL, R_SQUARED, Skill
from whatmatters.stored import Stored
from whatmatters.text import writable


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
