"""The scales on which an effect can be read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from whatmatters.arguments import choose
from whatmatters.arrays import Floats
from whatmatters.engines.mean import members_of
from whatmatters.source import Source, remembered

ScaleName = Literal["response", "logit", "raw"]

_PROBE_ROWS = 256


@dataclass(frozen=True)
class Scale:
    """How to get a scale from an engine: ask for `source`, `transform`, average, `finish`."""

    name: str
    source: str
    outputs: tuple[Any, ...]
    unit: str  # what a chart calls it
    transform: Callable[[Floats], Floats] | None = None
    centered: tuple[slice, ...] = ()  # outputs that must sum to 0
    notes: tuple[str, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def finish(self, values: Floats) -> Floats:
        """The linear last step, in place. It can wait until the rows are summed."""
        for outputs in self.centered:
            values[outputs] -= values[outputs].mean(axis=0)
        return values

    def convert(self, values: Floats) -> Floats:
        """Single predictions on this scale, which may overwrite `values`."""
        return self.finish(values if self.transform is None else self.transform(values))


def make_scale(source: Source, name: str) -> Scale:
    """Check that the model has the scale, and find the cheapest way to it."""
    choose(name, ScaleName, "scale")
    predictor = source.engine.predictor
    if name == "logit":
        if not predictor.has_probabilities:
            raise ValueError(
                "scale='logit' needs class probabilities, and this model gives none. "
                "Use scale='response' or scale='raw'."
            )
        return _logit_scale(source)
    unit = "prediction"
    if name == "raw":
        unit = "raw score"
    elif predictor.is_classifier:
        unit = "probability" if predictor.has_probabilities else "share of predictions"
        return Scale(name, name, predictor.outputs(name), unit, bounds=(0, 1))
    return Scale(name, name, predictor.outputs(name), unit)


@remembered
def _logit_scale(source: Source) -> Scale:
    engine = members_of(source.engine)[0]  # a link holds for each model, and not for their mean
    outputs = engine.predictor.outputs("response")
    stops = np.cumsum([len(target.outputs) for target in engine.predictor.targets]).tolist()
    targets = tuple(map(slice, [0, *stops], stops))
    several = tuple(target for target in targets if target.stop - target.start > 1)
    unit = "centred log-probability" if several else "log-odds"
    probe = source.data.draw(_PROBE_ROWS, source.seed).table
    chance, raw = engine.predict(probe, "response"), engine.predict(probe, "raw")
    # Behind a logistic or softmax link the raw score is the logit: exact, and a plain sum.
    if raw.shape == chance.shape and all(
        np.allclose(_probabilities(raw[target]), chance[target], rtol=1e-4, atol=1e-30)
        for target in targets
    ):
        return Scale("logit", "raw", outputs, unit, centered=several)
    # A forest's 0 means "no tree voted for it", which is far from a smooth model's 1e-15.
    floor = 1e-6 if np.isin(chance, (0, 1)).any() else 1e-15
    note = f"Probabilities are clipped at {floor:g}, since 0 and 1 have no finite logit."
    transform = partial(_logarithms, targets=targets, floor=floor)
    return Scale("logit", "response", outputs, unit, transform, several, (note,))


def _probabilities(raw: Floats) -> Floats:
    scores = raw if len(raw) > 1 else np.concatenate([np.zeros_like(raw), raw])
    return np.exp(raw - np.logaddexp.reduce(scores))


def _logarithms(chance: Floats, targets: tuple[slice, ...], floor: float) -> Floats:
    logs = np.log(np.maximum(chance, floor))
    for target in targets:
        if target.stop - target.start == 1:
            logs[target] -= np.log(np.maximum(1 - chance[target], floor))
    return logs
