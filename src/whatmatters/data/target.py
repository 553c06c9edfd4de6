"""What is predicted."""

from dataclasses import dataclass
from typing import Any

MAX_CLASSES = 2000


@dataclass(frozen=True)
class Target:
    """One predicted quantity: a number, or one of `classes`.

    A class is held as its position in `classes`. A model's response is its targets' outputs,
    one target after another.
    """

    name: str
    classes: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        if self.classes is not None and len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"There are {len(self.classes):,} classes, and the limit is {MAX_CLASSES:,}. "
                "If the target is a quantity, use a regression; otherwise merge rare classes."
            )

    @property
    def outputs(self) -> tuple[Any, ...]:
        """Labels of the response's rows. Two classes give one output, the second class."""
        if self.classes is None:
            return (self.name,)
        return self.classes[1:] if len(self.classes) == 2 else self.classes
