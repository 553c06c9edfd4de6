"""What SHAP values are of, and what they count, in words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from whatmatters.arrays import Floats
from whatmatters.results.base import Lazy
from whatmatters.text import number, percent

# What the values count, and the way from there to the response.
_LINKS: dict[str, tuple[str, Any]] = {
    "identity": ("", np.asarray),
    "logit": ("log-odds", expit),
    "softmax": ("score", softmax),
    "log": ("logarithm", np.exp),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class About:
    """What all the results of one kind of call have in common."""

    method: str
    scale: str
    members: dict[str, list[int]]  # the positions among `columns` of each feature or group
    columns: tuple[str, ...]
    outputs: tuple[Any, ...]
    is_classifier: bool
    has_rival_classes: bool  # the outputs are the classes of one target
    has_offset: bool
    # To the response: "identity", "logit", "softmax", "log", or None for any other.
    link: Any = Lazy()  # noqa: RUF009

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "link": self.link}  # an explanation's pickle may hold one

    def unit(self, k: int) -> str:
        """What output k's values count."""
        name = f"{'class ' * self.is_classifier}{self.outputs[k]}"
        if self.link == "identity":
            return f"probability of {name}" if self.is_classifier else name
        return f"{_LINKS[self.link][0]} of {name}" if self.link else f"{name}, raw scale"

    def say(self, k: int, sums: Floats, digits: int) -> str:
        """Output k of the (outputs,) sums, as the model gives it and as the values count it."""
        own = number(sums[k], digits)
        if self.link not in _LINKS:
            return f"raw score {own}"
        name, link = _LINKS[self.link]
        given = float(link(sums)[k])
        if not self.is_classifier:
            text = f"prediction {number(given, digits)}"
        elif 0 < given < 1e-4 or 0.999 < given < 1:  # which must not read as certain
            text = "probability under 0.01%" if given < 0.5 else "probability over 99.9%"
        else:
            text = f"probability {percent(given, 3)}"
        return f"{text} ({name} {own})" if name else text
