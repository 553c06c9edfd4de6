"""Predictions that are off as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from whatmatters.results.findings import Finding
from whatmatters.source import Source
from whatmatters.statistics.losses import mean
from whatmatters.statistics.recalibration import Recalibrated, corrections
from whatmatters.text import listed, number, option, percent, quoted, value_texts

_ERRORS = 4  # standard errors between the means
_FAR = 0.25  # of the target's standard deviation, or of its mean under a deviance
_OF_MEANS = (None, "poisson_deviance", "gamma_deviance", "tweedie_deviance")


def miscalibrated(source: Source, suspects: Sequence[str] = ()) -> Iterator[Finding]:
    """`suspects` are columns that have changed since training, and so are the likely cause."""
    if source.fit is None or source.origin.is_surrogate:
        return
    predictor = source.models.scored[0].engine.predictor
    if predictor.has_probabilities:
        yield from _probabilities(source, suspects)
    elif not predictor.is_classifier and predictor.objective.loss in _OF_MEANS:
        yield from _means(source, suspects)


def _mend(suspects: Sequence[str]) -> str:
    return f"Check {listed(suspects)} first, and run again." if suspects else ""


def _probabilities(source: Source, suspects: Sequence[str]) -> Iterator[Finding]:
    loss = source.default_loss
    found = loss.corrections if isinstance(loss, Recalibrated) else corrections(source.judged_rows)
    done = (
        "They were corrected before the fit and the ranking were measured."
        if isinstance(loss, Recalibrated)
        else "They were used as they are."
    )
    is_named = source.loss is not None and not isinstance(loss, Recalibrated)
    why = f" Nothing is corrected, since {option('loss')} names the loss." * is_named
    cause = f"Class weights, resampling, a missing {option('offset')} or a changed column do that"
    if suspects:
        cause = f"A change in {listed(suspects)} can do that"
        cause += ", as can training on another mix of the classes" * isinstance(loss, Recalibrated)
    off = [(target, one) for target, one in zip(source.targets, found, strict=True) if one]
    for target, one in off[:1]:
        assert target.classes is not None
        k = 1 if len(target.classes) == 2 else int(np.argmax(one.predicted - one.observed))
        evidence = (
            f"the model gives {quoted(target.classes[k])} a mean probability of "
            f"{percent(one.predicted[k])}, but {percent(one.observed[k])} of the rows have it"
            if one.is_of_level
            else f"the model is too {'sure' if one.slope < 1 else 'timid'}"
        )
        if not one.is_of_level:
            cause = f"Its log-odds should be {number(one.slope, 2)} times as large"
        advice = _mend(suspects) or (
            "Curves and SHAP show the model's own probabilities. Recalibrate it before you take "
            "them at face value."
        )
        yield Finding(
            "miscalibrated",
            [],
            "medium",
            f"The probabilities are off: {evidence}. {done}",
            f"{cause}.{why} {advice}",
        )


def _means(source: Source, suspects: Sequence[str]) -> Iterator[Finding]:
    y, weight, prediction = source.judged_rows.some()[:3]
    true, predicted = mean(y, weight), mean(prediction, weight)
    size = np.sqrt(mean((y - true[:, None]) ** 2, weight))
    # Sparse counts spread far more widely than their mean.
    if source.models.scored[0].engine.predictor.objective.loss:
        size = np.minimum(size, np.abs(true))
    scatter = mean((y - prediction - (true - predicted)[:, None]) ** 2, weight)
    error = np.sqrt(scatter * (weight @ weight)) / weight.sum()
    is_off = np.abs(true - predicted) > np.maximum(_FAR * size, _ERRORS * error)
    for k in np.flatnonzero(is_off)[:1]:
        said, real = value_texts([predicted[k], true[k]])
        yield Finding(
            "miscalibrated",
            [],
            "high",
            f"The model predicts a mean of {said}, but {quoted(source.targets[k].name)} has a mean "
            f"of {real} here. That distorts the fit and the ranking.",
            _mend(suspects)
            or "If it was trained with an offset (an exposure, base_margin, init_score or "
            f"baseline), pass that as {option('offset')}, on the scale of the raw score. Otherwise "
            "check the target's units, and whether these rows are like those that it learnt from.",
        )
