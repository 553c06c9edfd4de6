"""How much better than a guess a model is, in any loss, and what that is worth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import Dataset, Sample
from whatmatters.engines.base import Engine
from whatmatters.statistics.losses import Loss, checked, words

Parts = Sequence[tuple[Engine, Dataset]]


@dataclass(frozen=True)
class Skill:
    """A kind of score: the share of a rival's loss that the model saves."""

    name: str
    cuts: tuple[float, float]  # where "good" and "fair" begin
    error: str = "squared error"
    rival: str = "a constant guess"


R_SQUARED = Skill("R²", (0.8, 0.5))
BRIER_SKILL = Skill("Brier skill", (0.35, 0.1))  # a useful classifier scores lower than R² would
_CALLS = (0.5, 0.25)  # Cohen's kappa of classifiers with those Brier skills
_SHUFFLES = 8
_LUCK = 20  # over the rows: a Brier skill that chance does not reach


def skill(parts: Parts, loss: Loss, seed: int) -> tuple[float, Skill]:
    """The score and its kind."""
    for_classes = loss.targets[0].classes is not None
    usual = BRIER_SKILL if for_classes else R_SQUARED
    is_brier = loss.name == "error_rate" and not parts[0][0].predictor.has_probabilities
    if is_brier or (loss.is_squared and loss.scale == "response" and not loss.skill_name):
        score, means = _r_squared(parts, seed)
        return score, _for_rate(usual, means, parts) if for_classes else usual
    y, weight, cluster, prediction = gather(parts, loss.scale, seed)
    loss, rival = loss.within(cluster), "a constant guess"
    own = float(checked(loss.value(y, weight, prediction[:, None]), loss)[0])
    if loss.scale == "label":  # to call every row the same can be perfect, as it is for recall
        rng, rival = np.random.default_rng(seed), "guessing"
        shuffles = (rng.permutation(prediction, axis=1)[:, None] for _ in range(_SHUFFLES))
        guessed = float(np.mean([loss.value(y, weight, calls) for calls in shuffles]))
    else:
        guessed = loss.constant(y, weight)
    score = 1 - own / guessed if guessed > 0 else float(own <= guessed)
    if loss.is_squared:
        usual = _for_rate(usual, loss.guess(y, weight), parts) if for_classes else usual
        return score, replace(usual, name=loss.skill_name or usual.name)
    cuts = loss.cuts or (_CALLS if for_classes else _matching_cuts(loss, y, weight, guessed))
    return score, Skill(loss.skill_name or f"{words(loss.name)} skill", cuts, "loss", rival)


def _for_rate(brier: Skill, rates: Floats, parts: Parts) -> Skill:
    """At one ROC AUC, the Brier skill shrinks with the rate of a rare class. So does "fair"."""
    if len(rates) > 1:
        return brier
    (good, fair), n_rows = brier.cuts, sum(len(rows) for _, rows in parts)
    least = max(min(rates[0], 1 - rates[0]), _LUCK / n_rows)
    return replace(brier, cuts=(good, float(min(fair, least))))


def _matching_cuts(loss: Loss, y: Floats, weight: Floats, guessed: float) -> tuple[float, float]:
    """The scores of predictions that go as far from the guess to the truth as R²'s cuts do."""
    if loss.scale != "response" or not guessed > 0:
        return R_SQUARED.cuts
    left = np.sqrt(1 - np.array(R_SQUARED.cuts))[:, None]
    prediction = y[:, None] + left * (loss.guess(y, weight)[:, None] - y)[:, None]
    good, fair = 1 - loss.value(y, weight, prediction) / guessed
    return (float(good), float(fair)) if good > fair > 0 else R_SQUARED.cuts


def gather(parts: Parts, scale: str, seed: int) -> list[Any]:
    """Every row's truth, weight, cluster (or None for them all) and prediction."""
    columns = zip(*_each_piece(parts, partial(_answers, scale), seed), strict=True)
    return [None if each[0] is None else np.concatenate(each, axis=-1) for each in columns]


def _answers(scale: str, engine: Engine, piece: Sample) -> tuple[Any, ...]:
    return piece.y, piece.weights, piece.cluster, engine.predict(piece.table, scale)


def _each_piece(parts: Parts, work: Any, seed: int) -> list[Any]:
    # In permutation importance's order, the engine may have these predictions already.
    return [
        result
        for engine, rows in parts
        for result in rows.map(work, engine, shuffle=seed if rows.n_pieces == 1 else None)
    ]


def _moments(engine: Engine, piece: Sample) -> Floats:
    """(4, outputs): weight, mean truth, its sum of squares about that mean, squared error."""
    assert piece.y is not None
    rows = [
        y[None] if t.classes is None else y == np.arange(len(t.classes))[-len(t.outputs) :, None]
        for t, y in zip(engine.predictor.targets, piece.y, strict=True)
    ]
    truth = np.concatenate(rows).astype(float)
    weight = piece.weights
    mean = truth @ weight / (weight.sum() or 1)
    error = (truth - engine.predict(piece.table, "response")) ** 2 @ weight
    return np.array(
        [np.full(len(mean), weight.sum()), mean, (truth - mean[:, None]) ** 2 @ weight, error]
    )


def _r_squared(parts: Parts, seed: int) -> tuple[float, Floats]:
    """Which for classes is 1 - Brier / Brier of the base rates; and each output's true mean."""
    weight, mean, spread, error = np.stack(_each_piece(parts, _moments, seed), axis=1)
    means = np.average(mean, 0, weight)
    total = spread.sum() + (weight * (mean - means) ** 2).sum()
    return float(1 - error.sum() / total if total > 0 else error.sum() == 0), means
