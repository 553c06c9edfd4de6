"""How well the model behind a result predicts."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Fit:
    """The model against a constant guess, on the rows that judge it.

    Attributes
    ----------
    score : R² for numbers; for classes, 1 - Brier / Brier of the base rates.
    n_rows : how many rows judged it.
    is_classifier : which of the two scores it is.
    dropped : how many rows were left out, for each reason.
    """

    score: float
    n_rows: int
    is_classifier: bool = False
    dropped: dict[str, int] = field(default_factory=dict)

    @property
    def grade(self) -> Literal["good", "fair", "low"]:
        """``"good"``, ``"fair"`` or ``"low"``. A useful classifier scores lower than R² would."""
        good, fair = (0.35, 0.1) if self.is_classifier else (0.8, 0.5)
        return "good" if self.score >= good else "fair" if self.score >= fair else "low"

    @property
    def measure(self) -> str:
        return "Brier skill" if self.is_classifier else "R²"

    def __str__(self) -> str:
        return f"{self.grade} fit ({self.measure} {self.score:.3f} on {self.n_rows:,} rows)"
