"""What a model was trained to do, as far as that bears on how it is judged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

DOUBLING_GAINS = tuple(2.0**grade - 1 for grade in range(32))

LinkName = Literal["identity", "log", "other"] | None  # None where nothing tells


@dataclass(frozen=True)
class Objective:
    loss: str | None = None  # the name of the loss that suits it; None for the usual one
    quantiles: tuple[float, ...] = ()  # one for each target, or one for all
    power: float = 1.5  # of a Tweedie model's variance
    gains: tuple[float, ...] = ()  # a ranker's, for the grades 0, 1, 2, ...
    gives_chances: bool = False  # its response is probabilities, though it names no classes
    classes: tuple[Any, ...] = ()  # what it calls those classes, if anything, in their order
    counts_first: bool = False  # its one probability is of the first class, not the second
    censored: bool = False  # it predicts a time to an event, or the risk of one
    is_risk: bool = False  # a higher prediction means a shorter time
    intercept: float = 0.0  # the part of the raw score whose place an offset takes
    link: LinkName = None  # for an offset, where the model shows only its response


MEDIAN = Objective("absolute_error")
RISK = Objective("concordance", censored=True, is_risk=True)
LIFETIME = Objective("concordance", censored=True)


def of_quantiles(*levels: float | str) -> Objective:
    return Objective("pinball", quantiles=tuple(map(float, levels)))


def of_power(power: float) -> Objective:
    """For a response whose variance is this power of its mean."""
    if power <= 0:
        return Objective()
    name = {1: "poisson", 2: "gamma"}.get(power, "tweedie")  # type: ignore[call-overload]
    return Objective(f"{name}_deviance", power=float(power), link="log")
