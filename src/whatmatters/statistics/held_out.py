"""Models' predictions for their held-out rows, and how much better than a guess those are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Dataset, Sample, drawn
from whatmatters.data.target import ideal
from whatmatters.engines.base import Engine
from whatmatters.statistics.losses import Loss, checked, words

Parts = Sequence[tuple[Engine, Dataset]]

_KEPT_CELLS = 1 << 20  # rows x outputs that are kept of a pass


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """One pass over the rows, which serves both the fit and the test of calibration."""

    parts: Parts
    seed: int

    @property
    def n_rows(self) -> int:
        return sum(len(rows) for _, rows in self.parts)

    @property
    def each_row_once(self) -> HeldOutPredictions:
        """Under repeated splits, each row only in the first part that holds it."""
        return self._without_repeats or self

    @cached_property
    def _without_repeats(self) -> HeldOutPredictions | None:
        if len(self.parts) == 1:
            return None
        positions = [rows.in_memory().positions for _, rows in self.parts]
        is_repeat = pd.Index(np.concatenate(positions)).duplicated()
        if not is_repeat.any():
            return None
        marks = np.split(~is_repeat, np.cumsum([*map(len, positions)])[:-1])
        each = zip(self.parts, map(np.flatnonzero, marks), strict=True)
        parts = [(engine, rows.take(new)) for (engine, rows), new in each if len(new)]
        return HeldOutPredictions(parts, self.seed)

    @cached_property
    def _pieces(self) -> list[tuple[Floats, tuple[Floats, ...]]]:
        width = len(self.parts[0][0].predictor.outputs("response"))
        share = max(1000, _KEPT_CELLS // max(10, width)) / self.n_rows
        return each_piece(self.parts, partial(_summary, share, self.seed), self.seed)

    def some(self) -> list[Floats]:
        """The rows' truth, weight and prediction; of a random part, if they are many."""
        return _joined([kept for _, kept in self._pieces])

    def r_squared(self) -> tuple[float, Floats]:
        """Which for classes is 1 - Brier / Brier of the base rates; and each output's true mean."""
        weight, mean, spread, error = np.stack([sums for sums, _ in self._pieces], axis=1)
        means = np.average(mean, 0, weight)
        total = spread.sum() + (weight * (mean - means) ** 2).sum()
        return float(1 - error.sum() / total if total > 0 else error.sum() == 0), means


def gather(parts: Parts, scale: str, seed: int) -> list[Any]:
    """Every row's truth, weight, cluster (or None for them all) and prediction."""
    return _joined(each_piece(parts, partial(_answers, scale), seed))


def _joined(pieces: Sequence[tuple[Any, ...]]) -> list[Any]:
    columns = zip(*pieces, strict=True)
    return [None if each[0] is None else np.concatenate(each, axis=-1) for each in columns]


def _answers(scale: str, engine: Engine, piece: Sample) -> tuple[Any, ...]:
    return piece.y, piece.weights, piece.cluster, engine.predict(piece.table, scale)


def each_piece(parts: Parts, work: Any, seed: int) -> list[Any]:
    """A lone piece comes in permutation importance's order, so the engine can reuse its work."""
    return [
        result
        for engine, rows in parts
        for result in rows.map(work, engine, shuffle=seed if rows.n_pieces == 1 else None)
    ]


def _summary(
    share: float, seed: int, engine: Engine, piece: Sample
) -> tuple[Floats, tuple[Floats, ...]]:
    """(4, outputs): weight, mean truth, its squares about that, squared error. And some rows."""
    y, weight, _, prediction = _answers("response", engine, piece)
    truth = ideal(engine.predictor.targets, y)
    mean = truth @ weight / (weight.sum() or 1)
    spread, error = ((truth - guess) ** 2 @ weight for guess in (mean[:, None], prediction))
    kept = slice(None) if share >= 1 else drawn(len(piece), round(share * len(piece)), seed)
    sums = np.array([np.full(len(mean), weight.sum()), mean, spread, error])
    return sums, (y[:, kept], weight[kept], prediction[:, kept])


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
