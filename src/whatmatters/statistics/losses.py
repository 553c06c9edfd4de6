"""What a loss is, and the losses that are means over rows.

Truth is (targets, rows) and predictions are (outputs, columns, rows), a column being one whole
set of predictions. The functions of one target take its truth as (rows,).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.target import Target

EPSILON = float(np.finfo(float).eps)
_SPELLINGS = {"roc auc": "ROC AUC", "r2": "R²", "d2": "D²", "f1": "F1", "ndcg": "NDCG"}
_SPELLINGS |= {"poisson": "Poisson", "tweedie": "Tweedie", "pinball": "pinball loss"}
_SPELLINGS |= {"loss loss": "loss"}


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """How bad predictions are. A score, where larger is better, is turned round."""

    name: str
    unit: str  # what an importance counts, in words
    scale: str  # of the predictions that it takes
    targets: tuple[Target, ...]
    _: KW_ONLY
    quantiles: tuple[float, ...] = ()  # the best constant, if not the mean: for each target or all
    is_squared: bool = False  # so it moves with any prediction
    cuts: tuple[float, float] | None = None  # the least skill of a good and of a fair fit
    skill_name: str = ""  # of the fit's score, where the loss is not plainly what `name` says

    @abstractmethod
    def value(self, y: Floats, weight: Floats, prediction: Floats) -> Floats:
        """The loss of each column."""

    def within(self, cluster: Ints | None) -> Loss:
        """The loss for rows with these clusters, which only a ranking metric looks at."""
        return self

    def ideal(self, y: Floats) -> Floats:
        """The perfect prediction of one target, (outputs, rows): itself, or its classes' flags."""
        return self.targets[0].ideal(y)

    def constant(self, y: Floats, weight: Floats) -> float:
        """The loss of a guess that ignores the features."""
        prediction = np.repeat(self.guess(y, weight)[:, None, None], len(weight), axis=2)
        return float(self.value(y, weight, prediction)[0])

    def guess(self, y: Floats, weight: Floats) -> Floats:
        """The best constant for each output."""
        return np.concatenate([self._guess(k, values, weight) for k, values in enumerate(y)])

    def _guess(self, k: int, y: Floats, weight: Floats) -> Floats:
        if (classes := self.targets[k].classes) is None:
            if not self.quantiles:
                return np.array([mean(y, weight)])
            return np.array([quantile(y, weight, self.quantiles[k % len(self.quantiles)])])
        rates = class_rates(y, weight, len(classes))
        return np.array([rates.argmax()], float) if self.scale == "label" else rates


@dataclass(frozen=True, eq=False)
class RowLoss(Loss):
    """A mean over rows, so that blocks of rows can be judged apart."""

    each: Callable[[Floats, Floats], Floats]  # gives (columns, rows); may overwrite the predictions

    def rows(self, y: Floats, prediction: Floats) -> Floats:
        """One loss for each column and row. It may overwrite `prediction`."""
        with np.errstate(all="ignore"):  # `checked` speaks up, once
            return np.ascontiguousarray(self.each(y, prediction), float)

    def value(self, y: Floats, weight: Floats, prediction: Floats) -> Floats:
        return mean(self.rows(y, prediction.copy()), weight)


def checked(values: Floats, loss: Loss) -> Floats:
    """`values`, unless the loss turned out undefined."""
    if not np.isfinite(values).all():
        raise ValueError(
            f"The loss {loss.name!r} is not finite for some of these true values or predictions. "
            "Choose a loss that suits their range."
        )
    return values


def mean(values: Floats, weight: Floats) -> Floats:
    """Along the last axis. Equal columns get equal means, which BLAS does not promise."""
    return np.einsum("...i,i->...", values, weight) / weight.sum()


def quantile(y: Floats, weight: Floats, level: float = 0.5) -> Floats:
    return np.asarray(np.quantile(y, level, weights=weight, method="inverted_cdf"))


def words(name: str) -> str:
    """A loss's name as it stands in a sentence."""
    text = name.removeprefix("neg_").replace("_", " ")
    for short, long in _SPELLINGS.items():
        text = text.replace(short, long)
    return "Brier score" if text in ("brier", "brier score") else text


def class_rates(y: Floats, weight: Floats, n_classes: int) -> Floats:
    """The best constant probabilities: of the second class of two, else of all."""
    return np.bincount(y.astype(np.intp), weight, n_classes)[int(n_classes == 2) :] / weight.sum()


def per_target(function: Callable[..., Floats], widths: Sequence[int]) -> Callable[..., Floats]:
    """The mean over the targets of a function of one target, each with `widths` outputs."""

    def averaged(y: Floats, prediction: Floats, *rest: Any) -> Floats:
        if len(y) == 1:
            return function(y[0], prediction, *rest)
        pairs = zip(y, np.split(prediction, np.cumsum(widths)[:-1]), strict=True)
        return np.asarray(sum(function(*pair, *rest) for pair in pairs)) / len(y)

    return averaged


def squared_error(y: Floats, prediction: Floats) -> Floats:
    return np.square(np.subtract(prediction[0], y, out=prediction[0]), out=prediction[0])


def absolute_error(y: Floats, prediction: Floats) -> Floats:
    return np.abs(np.subtract(prediction[0], y, out=prediction[0]), out=prediction[0])


def squared_log_error(y: Floats, prediction: Floats) -> Floats:
    return squared_error(np.log1p(y), np.log1p(prediction, out=prediction))


def absolute_percentage_error(y: Floats, prediction: Floats) -> Floats:
    return absolute_error(y, prediction) / np.maximum(np.abs(y), EPSILON)


def poisson_deviance(y: Floats, prediction: Floats) -> Floats:
    return 2 * (xlogy(y, y) - y - y * np.log(prediction[0]) + prediction[0])


def gamma_deviance(y: Floats, prediction: Floats) -> Floats:
    return 2 * (np.log(prediction[0]) + y / prediction[0] - (np.log(y) + 1))


def tweedie_deviance(y: Floats, prediction: Floats, power: float) -> Floats:
    if power in (1, 2):
        return (poisson_deviance if power == 1 else gamma_deviance)(y, prediction)
    one, two = 1 - power, 2 - power
    return 2 * (y**two / (one * two) + prediction[0] ** one * (prediction[0] / two - y / one))


def pinball(y: Floats, prediction: Floats, levels: Floats) -> Floats:
    """Of all the targets at once, each at its own quantile."""
    excess = np.subtract(prediction, y[:, None], out=prediction)
    return (excess * ((excess > 0) - levels[:, None, None])).mean(axis=0)


def brier(y: Floats, prediction: Floats) -> Floats:
    if len(prediction) == 1:
        return squared_error(y, prediction)
    prediction -= (y == np.arange(len(prediction))[:, None, None]).astype(float)
    return np.einsum("kci,kci->ci", prediction, prediction)


def log_loss(y: Floats, prediction: Floats, epsilon: float = EPSILON) -> Floats:
    right = absolute_error(1 - y, prediction) if len(prediction) == 1 else _own(y, prediction)
    np.clip(right, epsilon, 1 - epsilon, out=right)
    return np.negative(np.log(right, out=right), out=right)


def outside_top_two(y: Floats, prediction: Floats) -> Floats:
    if len(prediction) == 1:
        return np.zeros(prediction.shape[1:])
    own, later = _own(y, prediction), np.arange(len(prediction))[:, None, None] > y
    return ((prediction > own) | ((prediction == own) & later)).sum(axis=0) > 1


def error_rate(y: Floats, prediction: Floats) -> Floats:
    """Of all the targets at once: a row is right only if each of its labels is."""
    if len(y) == 1:
        return np.not_equal(prediction[0], y[0], out=prediction[0])
    return (prediction != y[:, None]).any(axis=0)


def _own(y: Floats, prediction: Floats) -> Floats:
    """The output for each row's true class."""
    _, n_columns, n_rows = prediction.shape
    first = y.astype(np.intp) * (n_columns * n_rows) + np.arange(n_rows)
    return prediction.take(first + n_rows * np.arange(n_columns)[:, None])


def as_labels(y: Floats, targets: Sequence[Target]) -> Array:
    """(targets, rows) as a user knows it: rows first, classes by name, one target as a vector."""
    columns = [
        values if target.classes is None else np.array(target.classes)[values.astype(np.intp)]
        for target, values in zip(targets, y, strict=True)
    ]
    return columns[0].copy() if len(columns) == 1 else np.column_stack(columns)


def custom_loss(function: Callable[..., Any], targets: Sequence[Target], scale: str) -> Any:
    """The user's ``f(y, prediction)`` as the `each` of a `RowLoss`."""

    def each(y: Floats, prediction: Floats) -> Floats:
        flat = prediction.reshape(len(prediction), -1)
        given = as_labels(flat, targets) if scale == "label" else flat.T
        truth = as_labels(np.tile(y, prediction.shape[1]), targets)
        losses = np.asarray(function(truth, given.ravel() if len(flat) == 1 else given), float)
        if losses.shape not in ((len(truth),), (len(truth), 1)):
            raise ValueError(
                f"loss must give one number a row, but gave the shape {losses.shape} for "
                f"{len(truth):,} rows. For a metric of all rows, pass a scikit-learn scorer or "
                "its name."
            )
        return losses.reshape(prediction.shape[1:])

    return each
