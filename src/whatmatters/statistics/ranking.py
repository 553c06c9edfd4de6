"""Losses for models that only put rows in order: concordance, and NDCG within clusters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels import ranking
from whatmatters.kernels.jit import plain
from whatmatters.statistics.losses import Loss, mean
from whatmatters.statistics.metrics import Metric, pseudo_values
from whatmatters.text import option


def discordance(
    y: Floats, prediction: Floats, weight: Floats, by_row: bool, *, censored: bool, sign: int
) -> Floats:
    """1 - Harrell's C: of the pairs whose order is known, the share that the scores get wrong.

    With `censored`, a negative y is a time that the row outlived. `sign` is -1 for a risk.
    """
    event = ~np.signbit(y) if censored else np.ones(len(y), bool)
    # A row that is censored at the time of an event has outlived it.
    key = np.unique_inverse(2 * np.unique_inverse(np.abs(y) if censored else y)[1] + ~event)[1]
    events, rows = np.bincount(key, weight * event), np.bincount(key, weight)
    later = np.append(rows[:0:-1].cumsum()[::-1], 0)[key]
    pairs = (events.cumsum() - events)[key] + event * later
    if not (total := mean(pairs, weight)) > 0:
        raise ValueError(
            "Concordance needs two rows whose order is known: y is constant, or all censored."
        )
    scores = plain(sign * prediction[0], float)
    wins = np.empty(scores.shape)
    given = plain(key, np.int64), 1.0 * event, plain(weight, float), later
    ranking.concordant(scores, np.argsort(scores), *given, wins)
    value = mean(wins, weight)[:, None] / total
    if not by_row:
        return 1 - value
    leverage = 2 * weight * pairs / (total * weight.sum())  # each pair has two ends
    return 1 - pseudo_values(value, 2 * (wins - value * pairs) / total, weight, leverage)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ndcg(Metric):
    """1 - the mean over the clusters of their normalised discounted cumulative gain."""

    gains: tuple[float, ...] = ()  # of the grades 0, 1, 2, ...; by default the grade itself

    def within(self, cluster: Ints | None) -> Loss:
        if cluster is None:
            raise ValueError(
                f"{option('loss', 'ndcg')} ranks the rows of each query. "
                f"Name them with {option('cluster')}."
            )
        query = plain(np.unique_inverse(cluster)[1], np.int64)
        return replace(self, measure=partial(_lost_gain, query, self.gains))


def _lost_gain(
    query: Ints,
    gains: tuple[float, ...],
    y: Floats,
    prediction: Floats,
    weight: Floats,
    by_row: bool,
) -> Floats:
    """A query weighs the mean of its rows' weights, and loses nothing if none is relevant."""
    gain = _gain(y[0], gains)
    size = np.bincount(query)
    summed = np.append(0, 1 / np.log2(np.arange(size.max()) + 2)).cumsum()
    scores = plain(-np.concatenate([gain[None], prediction[0]]), float)  # the ideal order first
    found = np.empty(scores.shape)
    ranking.discounts(scores, np.argsort(scores), query, summed, found)
    ideal, *reached = (np.bincount(query, gain * column) for column in found)
    lost = (ideal - np.array(reached)) / np.where(ideal > 0, ideal, np.inf)
    share = weight / size[query]
    value = mean(lost, 1.0 * np.bincount(query, share))[:, None]
    if not by_row:
        return value
    return value + (lost - value)[:, query] * (weight.sum() / share.sum() / size[query])


def _gain(grade: Floats, gains: tuple[float, ...]) -> Floats:
    if grade.min() < 0:
        raise ValueError(
            f"{option('loss', 'ndcg')} needs grades of relevance from 0 up as the target."
        )
    if gains and (grade.max() >= len(gains) or (grade % 1).any()):
        raise ValueError(
            f"The model knows the whole grades 0 to {len(gains) - 1}, and the target holds others. "
            f"Pass its own grades, or {option('loss', 'concordance')}."
        )
    return np.array(gains)[grade.astype(np.intp)] if gains else grade
