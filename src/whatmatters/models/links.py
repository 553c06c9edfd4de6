"""From a model's sums to predictions. Outputs are the first axis, and no link changes its input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats

T = TypeVar("T")

Link = Callable[[Floats], Floats] | None  # None is the identity


def apply(link: Link, sums: Floats) -> Floats:
    return sums if link is None else link(sums)


def chain(first: Link, second: Link) -> Link:
    """One link after another."""
    if first is None or second is None:
        return first or second
    return compose(first, second)


def sigmoid(sums: Floats, slope: float = 1.0) -> Floats:
    odds = sums * -slope
    with np.errstate(over="ignore"):
        np.exp(odds, out=odds)
    odds += 1
    return np.divide(1, odds, out=odds)


def softmax(sums: Floats) -> Floats:
    """Probabilities; of the second class alone where there are two."""
    if len(sums) == 2:
        return sigmoid(sums[1:] - sums[:1])
    weights = sums - sums.max(axis=0)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=0)
    return weights


def softplus(sums: Floats) -> Floats:
    return np.log1p(np.exp(-np.abs(sums))) + np.maximum(sums, 0)


def normalise(scores: Floats) -> Floats:
    """Shares of the total, or 0 where it is 0."""
    total = scores.sum(axis=0)
    return np.divide(scores, total, out=np.zeros_like(scores), where=total != 0)


def above(cut: float, inclusive: bool = False) -> Callable[[Floats], Floats]:
    """The label of each two-class output: the second class where the score passes `cut`."""
    return partial(_above, cut, np.greater_equal if inclusive else np.greater)


def _above(cut: float, passes: np.ufunc, scores: Floats) -> Floats:
    return passes(scores, cut).astype(float)


def only(outputs: slice) -> Callable[[Floats], Floats]:
    """Some of the outputs."""
    return itemgetter(outputs)


def over(divisor: float) -> Callable[[Floats], Floats]:
    return partial(_over, divisor)


def _over(divisor: float, sums: Floats) -> Floats:
    return sums / divisor


def largest(scores: Floats) -> Floats:
    """The position of the first largest score. `argmax` is slow along the first axis."""
    best, label = scores[:1].copy(), np.zeros_like(scores[:1])
    for k in range(1, len(scores)):
        np.maximum(label, (scores[k] > best) * float(k), out=label)
        np.maximum(best, scores[k], out=best)
    return label


def winner(n_scores: int, cut: float) -> Callable[[Floats], Floats]:
    """The label of one target, from a score for each class or from the second's alone."""
    return above(cut) if n_scores == 1 else largest


def side_by_side(links: Sequence[Link], widths: Sequence[int]) -> Link:
    """Each link on its own run of the outputs."""
    if len(links) == 1 or not any(links):
        return links[0]
    runs = [slice(stop - n, stop) for n, stop in zip(widths, accumulate(widths), strict=True)]
    return partial(_each, list(zip(links, runs, strict=True)))


def _each(pairs: list[tuple[Link, slice]], sums: Floats) -> Floats:
    return np.concatenate([apply(link, sums[run]) for link, run in pairs])


def by_rows(ask: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """A link from a function that takes the sums as (rows, sums), and gives (outputs, rows)."""
    return partial(_by_rows, ask)


def _by_rows(ask: Callable[[Floats], Floats], sums: Floats) -> Floats:
    return ask(sums.reshape(len(sums), -1).T.copy()).reshape(-1, *sums.shape[1:])


def likeliest(class_counts: Sequence[int]) -> Link:
    """The labels of several targets, from their response."""
    widths = [1 if count == 2 else count for count in class_counts]
    return side_by_side([above(0.5) if count == 2 else largest for count in class_counts], widths)


def indicators(label: Floats, n_classes: int) -> Floats:
    """The response of a classifier that has no probabilities."""
    return np.concatenate([label == k for k in range(n_classes == 2, n_classes)], dtype=float)


def compose(first: Callable[[Any], Any], second: Callable[[Any], T]) -> Callable[[Any], T]:
    """One function after another. Unlike a closure, it pickles."""
    return partial(_in_turn, first, second)


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], T], given: Any) -> T:
    return second(first(given))
