"""How much better than a guess a model is, in any loss, and what that is worth."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.statistics.held_out import HeldOutPredictions, gather
from whatmatters.statistics.losses import Loss, checked, words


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


def skill(judged_rows: HeldOutPredictions, loss: Loss) -> tuple[float, Skill]:
    """The score and its kind."""
    parts, seed = judged_rows.parts, judged_rows.seed
    for_classes = loss.targets[0].classes is not None
    usual = BRIER_SKILL if for_classes else R_SQUARED
    is_brier = loss.name == "error_rate" and not parts[0][0].predictor.has_probabilities
    if is_brier or (loss.is_squared and loss.scale == "response" and not loss.skill_name):
        score, means = judged_rows.r_squared()
        return score, _for_rate(usual, means, judged_rows.n_rows) if for_classes else usual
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
        usual = (
            _for_rate(usual, loss.guess(y, weight), judged_rows.n_rows) if for_classes else usual
        )
        return score, replace(usual, name=loss.skill_name or usual.name)
    cuts = loss.cuts or (_CALLS if for_classes else _matching_cuts(loss, y, weight, guessed))
    return score, Skill(loss.skill_name or f"{words(loss.name)} skill", cuts, "loss", rival)


def _for_rate(brier: Skill, rates: Floats, n_rows: int) -> Skill:
    """At one ROC AUC, the Brier skill shrinks with the rate of a rare class. So does "fair"."""
    if len(rates) > 1:
        return brier
    good, fair = brier.cuts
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
