"""What is predicted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whatmatters.arguments import spelling
from whatmatters.arrays import Floats
from whatmatters.text import choices, option

MAX_CLASSES = 2000


@dataclass(frozen=True)
class Target:
    """One predicted quantity: a number, or one of `classes`.

    A class is held as its position in `classes`. A model's response is its targets' outputs,
    one target after another.
    """

    name: str
    classes: tuple[Any, ...] | None = None
    censored: bool = False  # a time to an event, negative where the row outlived it
    positive_is_named: bool = False  # the user put the second of two classes there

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

    def ideal(self, y: Floats) -> Floats:
        """The perfect response for these true values, (outputs, rows): y, or its classes' flags."""
        if self.classes is None:
            return np.atleast_2d(y)
        return 1.0 * (y == np.arange(len(self.classes))[-len(self.outputs) :, None])

    def with_positive(self, label: Any) -> Self:
        """With that one of two classes second, where it is the output. None changes nothing."""
        if label is None:
            return self
        if self.classes is None or len(self.classes) != 2:
            has = "is a number" if self.classes is None else f"has {len(self.classes)}"
            raise ValueError(
                f"{option('positive')} chooses one of two classes, and {self.name!r} {has}. "
                "Leave it out."
            )
        named = [c for c in self.classes if c == label]
        # The command has only text, in which 1, 1.0 and True are spelt apart.
        named = named or [c for c in self.classes if spelling(label) in _spellings(c)]
        if len(named) != 1:
            raise ValueError(
                f"{option('positive')} must be one of the classes {choices(self.classes)}; "
                f"got {label!r}."
            )
        classes = self.classes if named[0] == self.classes[1] else self.classes[::-1]
        return replace(self, classes=classes, positive_is_named=True)


def _spellings(label: Any) -> set[str]:
    return {spelling(label), f"{label:g}" if isinstance(label, int | float) else spelling(label)}


def ideal(targets: Sequence[Target], y: Floats) -> Floats:
    """The perfect response of a model of these targets."""
    return np.concatenate([target.ideal(own) for target, own in zip(targets, y, strict=True)])
