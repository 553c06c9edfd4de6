"""A model's score: the share of a rival's loss that it saves, and how sure that is."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from whatmatters.arrays import Floats, Ints
from whatmatters.data.target import ideal
from whatmatters.statistics.held_out import (
    BRIER_SKILL,
    R_SQUARED,
    HeldOutPredictions,
    Judged,
    Skill,
)
from whatmatters.statistics.intervals import Estimate
from whatmatters.statistics.losses import Loss, RowLoss, brier, checked, per_target, words
from whatmatters.statistics.metrics import N_BLOCKS, Metric, Scorer
from whatmatters.statistics.moments import of_means

_CALLS = (0.5, 0.25)  # Cohen's kappa of classifiers with the Brier skills of "good" and "fair"
_SHUFFLES = 8
_LUCK = 20  # over the rows: a Brier skill that chance does not reach
_DRIFTS = 0.001  # the chance that folds of one level are taken to drift
_FOLD_ROWS = 20  # on fewer, a fold's own mean knows over 5% of its variance


class Forecast(NamedTuple):
    """A forecast's rivals. A constant for all the folds would count their drift as explained."""

    last: Floats  # (targets, the user's rows): the latest known truth, or NaN
    by_fold: bool


@dataclass(frozen=True, eq=False)
class Scored:
    """Predictions beside a rival's. It holds arrays, so it outlasts any change to the model."""

    loss: Loss
    rows: Judged
    seed: int
    share: float = 1.0  # of the judged rows that these are, as a random draw
    by_brier: bool = False  # a model that gives only labels is scored as if it were sure of them
    by_fold: bool = False  # each has a constant guess of its own
    last: Floats | None = None  # that of a `Forecast`, where it is the rival

    @classmethod
    def of(cls, judged_rows: HeldOutPredictions, loss: Loss, forecast: Forecast | None) -> Scored:
        """A forecast gets the stronger of its rivals."""
        has_chances = judged_rows.parts[0][0].predictor.has_probabilities
        by_brier = loss.name == "error_rate" and not has_chances
        scored = cls(loss, judged_rows.every(loss.scale), judged_rows.seed, by_brier=by_brier)
        if forecast is None or loss.scale == "raw":
            return scored
        sizes = np.bincount(scored.rows.part)
        if forecast.by_fold and len(sizes) > 1 and sizes.min() >= _FOLD_ROWS:
            apart = replace(scored, by_fold=True)
            chance = chdtri(len(sizes) - 1, _DRIFTS) / sizes.sum()
            scored = apart if apart.losses()[1] < (1 - chance) * scored.losses()[1] else scored
        naive = replace(scored, last=forecast.last)
        with suppress(ValueError):  # a loss may be undefined at a last value of 0
            return naive if 0 < naive.losses()[1] < scored.losses()[1] else scored
        return scored

    def take(self, rows: Ints) -> Scored:
        return replace(self, rows=self.rows.take(rows), by_fold=False)

    @property
    def units(self) -> Ints:
        """Rows that count as one. A scorer is too slow to leave out each in turn."""
        cluster = self.rows.cluster
        unit = (
            np.arange(len(self.rows.weight)) if cluster is None else np.unique_inverse(cluster)[1]
        )
        return unit % N_BLOCKS if isinstance(self.loss, Scorer) else unit

    def losses(self, by_row: bool = False) -> Floats:
        """The model's loss and the rival's; `by_row`, as pseudo-values whose means those are."""
        y, weight, prediction = self.rows[:3]
        loss, judge = self.loss, self._by_row if by_row else self._whole
        if self.by_brier:
            each = per_target(brier, [len(target.outputs) for target in loss.targets])
            prediction = ideal(loss.targets, prediction)
            loss = RowLoss("brier", "", "response", loss.targets, each)
        own = checked(judge(loss, prediction), loss)
        if loss.scale == "label" and self.last is None:
            # To call every row the same can be perfect, as it is for recall.
            rng = np.random.default_rng(self.seed)
            shuffles = (rng.permutation(prediction, axis=1) for _ in range(_SHUFFLES))
            return np.array([own, np.mean([judge(loss, calls) for calls in shuffles], axis=0)])
        guess = np.repeat(loss.guess(y, weight)[:, None], len(weight), axis=1)
        for part in np.unique(self.rows.part) if self.by_fold else ():
            rows = self.rows.part == part
            guess[:, rows] = loss.guess(y[:, rows], weight[rows])[:, None]
        if self.last is not None:
            last = self.last[:, self.rows.position]
            known = ~np.isnan(last).any(axis=0)
            guess[:, known] = (last if loss.scale == "label" else ideal(loss.targets, last))[
                :, known
            ]
        return np.array([own, judge(getattr(loss, "plain", loss), guess)])

    def _whole(self, loss: Loss, prediction: Floats) -> Any:
        return loss.within(self.rows.cluster).value(*self.rows[:2], prediction[:, None])[0]

    def _by_row(self, loss: Loss, prediction: Floats) -> Any:
        (y, weight), loss = self.rows[:2], loss.within(self.rows.cluster)
        column = prediction[:, None].astype(float)
        if isinstance(loss, RowLoss):
            return loss.rows(y, column)[0]
        if isinstance(loss, Metric):
            return loss.measure(y, column, weight, True)[0]
        whole, block = loss.value(y, weight, column)[0], self.units
        kept = (block != b for b in range(block.max() + 1))
        without = np.array([loss.value(y[:, k], weight[k], column[..., k])[0] for k in kept])
        influence = (whole - without) * (weight.sum() / np.bincount(block, weight) - 1)
        return whole + influence[block] - np.average(influence[block], weights=weight)

    def pseudo_values(self) -> Floats:
        """One for each row, whose weighted mean is the score."""
        own, rival = both = self.losses(by_row=True)
        loss, guessed = np.average(both, 1, self.rows.weight)
        if not guessed > 0:
            return np.full_like(own, np.nan)
        return 1 - (loss + own - loss / guessed * rival) / guessed

    def margins(self, values: Floats) -> Floats:
        """From the mean of pseudo-values to the two ends of its 95% interval."""
        weight, unit = self.rows.weight, self.units
        if not (np.ptp(unit) and np.isfinite(values).all()):
            return np.full(2, np.nan)
        found = Estimate.of(of_means(values[:, None], weight, unit))
        if self.share < 1:  # a draw adds to the variance, but not to its part between clusters
            apart = Estimate.of(of_means(values[:, None], weight, np.arange(len(unit)))).error ** 2
            variance = np.maximum(found.error**2 - apart, 0) + self.share * apart
            found = replace(found, error=np.sqrt(variance), skew=found.skew * self.share**0.5)
        return np.concatenate(found.interval()) - found.mean

    def loss_interval(self) -> tuple[float, float, float]:
        """The loss, and its two ends."""
        values = checked(self._by_row(self.loss, self.rows.prediction), self.loss)
        loss = float(np.average(values, weights=self.rows.weight))
        low, high = loss + self.margins(values)
        return loss, max(low, 0.0) if loss >= 0 else low, high or self._unseen

    def score_interval(self, score: float) -> tuple[float, float]:
        try:
            low, high = score + self.margins(self.pseudo_values())
        except ValueError:  # a scorer that has no value without some of the rows
            return np.nan, np.nan
        low = 1 - self._unseen / self.losses()[1] if low == 1 else low
        return float(low), float(np.minimum(high, 1))

    @property
    def _unseen(self) -> float:
        """Where no row was misjudged, the rule of three bounds the share that may be."""
        return min(1, 3 / len(np.unique(self.units))) if self.loss.targets[0].classes else 0.0


def skill(
    judged_rows: HeldOutPredictions, loss: Loss, forecast: Forecast | None
) -> tuple[float, Skill, Scored]:
    """The score, its kind, and the rows that its interval needs."""
    n_rows, for_classes = judged_rows.n_rows, loss.targets[0].classes is not None
    if loss.is_squared and loss.scale == "response" and not (loss.skill_name or forecast):
        (score, means), some = judged_rows.r_squared(), judged_rows.some()
        scored = Scored(loss, some, judged_rows.seed, len(some.weight) / n_rows)
        return score, _for_rate(means, n_rows) if for_classes else R_SQUARED, scored
    scored = Scored.of(judged_rows, loss, forecast)
    own, guessed = scored.losses().tolist()
    kind = _kind(scored)
    if scored.last is not None:
        constant = replace(scored, last=None).losses()[1]
        # It takes the usual share of the constant's loss, and as much as a classifier must save.
        cuts = np.maximum(1 - (1 - np.array(kind.cuts)) * constant / guessed, BRIER_SKILL.cuts)
        kind = Skill(
            "skill over the last value", (*cuts.tolist(),), kind.error, "repeating the last value"
        )
    elif scored.by_fold:
        kind = replace(kind, rival="each fold's constant guess")
    return 1 - own / guessed if guessed > 0 else float(own <= guessed), kind, scored


def _kind(scored: Scored) -> Skill:
    """Of a score against a guess that ignores the features."""
    (y, weight), loss = scored.rows[:2], scored.loss.within(scored.rows.cluster)
    for_classes = loss.targets[0].classes is not None
    if loss.is_squared or scored.by_brier:
        rates = np.average(ideal(loss.targets, y), 1, weight)
        usual = _for_rate(rates, len(weight)) if for_classes else R_SQUARED
        return replace(usual, name=loss.skill_name or usual.name)
    cuts = loss.cuts or (_CALLS if for_classes else _matching_cuts(loss, y, weight))
    rival = "guessing" if loss.scale == "label" else R_SQUARED.rival
    return Skill(loss.skill_name or f"{words(loss.name)} skill", cuts, "loss", rival)


def _for_rate(rates: Floats, n_rows: int) -> Skill:
    """At one ROC AUC, the Brier skill shrinks with the rate of a rare class. So does "fair"."""
    if len(rates) > 1:
        return BRIER_SKILL
    good, fair = BRIER_SKILL.cuts
    least = max(min(rates[0], 1 - rates[0]), _LUCK / n_rows)
    return replace(BRIER_SKILL, cuts=(good, float(min(fair, least))))


def _matching_cuts(loss: Loss, y: Floats, weight: Floats) -> tuple[float, float]:
    """The scores of predictions that go as far from the guess to the truth as R²'s cuts do."""
    if loss.scale != "response" or not (guessed := loss.constant(y, weight)) > 0:
        return R_SQUARED.cuts
    left = np.sqrt(1 - np.array(R_SQUARED.cuts))[:, None]
    prediction = y[:, None] + left * (loss.guess(y, weight)[:, None] - y)[:, None]
    good, fair = 1 - loss.value(y, weight, prediction) / guessed
    return (float(good), float(fair)) if good > fair > 0 else R_SQUARED.cuts
