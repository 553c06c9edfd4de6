"""A model behind one call: what it was trained to do, asking it, and its answers in one shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Array, Floats
from whatmatters.data.target import Target
from whatmatters.models.links import Link, compose, indicators, side_by_side

DOUBLING_GAINS = tuple(2.0**grade - 1 for grade in range(32))

LinkName = Literal["identity", "log", "other"] | None  # None where nothing tells
Ask = Callable[[Any], Floats]  # a call of the model: the user's kind of rows -> (outputs, rows)
TrialRows = Callable[[], Any]  # a few rows to try the model on, made only if they are needed


@dataclass(frozen=True)
class Objective:
    """What a model was trained to do, as far as that bears on how it is judged."""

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


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model, what it predicts, and how to call it.

    `scales` maps a name to a function from the user's kind of rows to float64 (outputs, rows):

    - ``"response"``: always present. The prediction, or the probabilities of `Target.outputs`
      (0 or 1 where `has_probabilities` is false).
    - ``"raw"``: always present. The sum before the link; the response where there is no link.
    - ``"label"``: for classes. One row a target: the position of the class that `predict` gives.
    - ``"decision"``: where the model has `decision_function`, its values.
    """

    model: Any
    targets: tuple[Target, ...]
    scales: Mapping[str, Ask]
    has_probabilities: bool = False
    raw_for_each_class: bool = False  # a softmax has two raw scores even for two classes
    may_change: bool = False  # part of the model is the user's own object, and not a copy
    objective: Objective = field(default_factory=Objective)
    link: Link = None  # from "raw" to "response", where it is none of the usual ones
    own_rows: Callable[[Any], Any] | None = None  # to what `model` takes, where rows differ

    @property
    def is_classifier(self) -> bool:
        return self.targets[0].classes is not None

    def outputs(self, scale: str) -> tuple[Any, ...]:
        """Labels for the first axis of an answer on `scale`."""
        if scale == "label":
            return tuple(target.name for target in self.targets)
        every_class = scale in ("raw", "decision") and self.raw_for_each_class
        qualified = self.is_classifier and len(self.targets) > 1  # their classes may be alike
        return tuple(
            f"{target.name}={label}" if qualified else label
            for target in self.targets
            for label in (target.classes if every_class and target.classes else target.outputs)
        )

    def with_scales(self, **scales: Ask) -> Predictor:
        return replace(self, scales={**self.scales, **scales})

    def answers(self, X: Any, n_done: int = 0) -> dict[str, Floats]:
        """Every scale at once, from as few calls of the model as give them all.

        X has been through the first `n_done` of the functions given to `after`.
        """
        made: dict[tuple[int, int], Any] = {}

        def once(call: Callable[[Any], Any], given: Any, n_done: int = 0) -> Any:
            if isinstance(call, _Derived):
                return call.link(once(call.source, given, n_done))
            if isinstance(call, _Prepared):
                rows = given if n_done > 0 else once(call.prepare, given)
                return once(call.ask, rows, n_done - 1)
            if (key := (id(call), id(given))) not in made:
                made[key] = call(given)
            return made[key]

        return {scale: once(ask, X, n_done) for scale, ask in self.scales.items()}

    def after(self, prepare: Callable[[Any], Any]) -> Predictor:
        """The same answers, for rows that must first go through `prepare`."""
        prepared = cache(partial(_Prepared, prepare))  # scales that shared a call still do
        return self.with_scales(**{scale: prepared(ask) for scale, ask in self.scales.items()})

    def wrapped(self, wrap: Callable[[Ask], Ask]) -> Predictor:
        """With each call of the model made through `wrap`."""

        @cache  # scales that shared a call still do
        def made(ask: Ask) -> Ask:
            if isinstance(ask, _Prepared):
                return _Prepared(made(ask.prepare), made(ask.ask))
            return _Derived(made(ask.source), ask.link) if isinstance(ask, _Derived) else wrap(ask)

        return self.with_scales(**{scale: made(ask) for scale, ask in self.scales.items()})


@dataclass(frozen=True, eq=False)
class _Derived:
    source: Ask
    link: Callable[[Floats], Floats]

    def __call__(self, X: Any) -> Floats:
        return self.link(self.source(X))


@dataclass(frozen=True, eq=False)
class _Prepared:
    prepare: Callable[[Any], Any]
    ask: Ask

    def __call__(self, X: Any) -> Floats:
        return self.ask(self.prepare(X))


def then(ask: Ask, link: Link) -> Ask:
    """An answer that follows from another, with no further call of the model."""
    if link is None:
        return ask
    if isinstance(ask, _Derived):
        return _Derived(ask.source, compose(ask.link, link))
    return _Derived(ask, link)


def by_output(answer: Any, X: Any) -> Array:
    """A model's answer for the rows X as (outputs, rows)."""
    array = answer.toarray() if sparse.issparse(answer) else np.asarray(answer)
    if array.ndim not in (1, 2) or len(array) != X.shape[0] or not array.size:
        raise ValueError(
            f"The model must give one prediction, or one row of them, for each row. For "
            f"{X.shape[0]:,} rows it gave the shape {array.shape}."
        )
    return array.reshape(len(array), -1).T


def numeric(method: Callable[..., Any], **options: Any) -> Ask:
    """Ask `method` for numbers."""
    return partial(_numbers, partial(method, **options))


def _numbers(method: Callable[[Any], Any], X: Any) -> Floats:
    answer = by_output(method(X), X)
    try:
        return np.array(answer, float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model predicts {answer[0, :1].tolist()[0]!r}, which is not a number. "
            'For classes, pass task="classification" and classes=.'
        ) from error


def labels(method: Callable[[Any], Any], targets: Sequence[Target]) -> Ask:
    """Ask `method` for labels, and give their positions among each target's classes."""
    return partial(_labels, method, [list(target.classes or ()) for target in targets])


def _labels(method: Callable[[Any], Any], known: list[list[Any]], X: Any) -> Floats:
    answers = by_output(method(X), X)
    return np.array([_positions(*pair) for pair in zip(known, answers, strict=True)])


def _positions(classes: list[Any], answer: Array) -> Array:
    codes, seen = pd.factorize(answer, use_na_sentinel=False)
    position = {label: k for k, label in enumerate(classes)}
    if unknown := [label for label in seen.tolist() if label not in position]:
        raise ValueError(
            f"The model predicts {unknown[0]!r}, which is not among the classes "
            f"{classes}. Pass all of them as classes=."
        )
    return np.array([position[label] for label in seen.tolist()], float)[codes]


def by_class(method: Callable[[Any], Any]) -> Ask:
    """Ask `method` for probabilities, which come in a list of arrays for several targets."""
    return numeric(compose(method, _joined))


def _joined(answer: Any) -> Any:
    return np.hstack(answer) if isinstance(answer, list) and np.ndim(answer[0]) == 2 else answer


def probabilities(ask: Ask, targets: Sequence[Target]) -> Ask:
    """The response, from the probability of each class or of each output already."""
    sizes = [len(target.classes or ()) for target in targets]
    kept = np.concatenate([np.arange(size) >= (size == 2) for size in sizes])
    return then(ask, partial(_outputs, kept))


def _outputs(kept: Array, answer: Floats) -> Floats:
    return answer[kept] if len(answer) == len(kept) else answer


def class_targets(*classes: Any) -> tuple[Target, ...]:
    """A target for each list of classes, whose labels become plain Python values."""
    plain = ([c.item() if isinstance(c, np.generic) else c for c in each] for each in classes)
    return tuple(Target("", tuple(each)) for each in plain)


def regressor(model: Any, response: Ask, names: Sequence[str], raw: Ask | None = None) -> Predictor:
    """`names` tell the outputs apart, as a quantile does, or are empty."""
    scales = {"response": response, "raw": raw or response}
    return Predictor(model, tuple(map(Target, names)), scales)


def classifier(
    model: Any, targets: tuple[Target, ...], label: Ask, response: Ask | None
) -> Predictor:
    """`response` is None for a classifier without probabilities."""
    has_probabilities = response is not None
    if response is None:
        response = then(label, certainty(targets))
    scales = {"response": response, "raw": response, "label": label}
    if hasattr(model, "decision_function"):
        scales["decision"] = numeric(model.decision_function)
    return Predictor(model, targets, scales, has_probabilities)


def certainty(targets: Sequence[Target]) -> Link:
    """From labels to the response of a classifier without probabilities."""
    links = [partial(indicators, n_classes=len(target.classes or ())) for target in targets]
    return side_by_side(links, [1] * len(links))
