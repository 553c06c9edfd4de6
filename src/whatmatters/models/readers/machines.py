"""scikit-learn's kernel machines: support vectors, kernel ridge and Gaussian processes."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.kernels.swap.terms import DECAY, MATERN, POWER, TANH, Activation
from whatmatters.models import links
from whatmatters.models.chain import Affine, Chain, Feed, Head, Units, linear_head
from whatmatters.models.kinds import kind
from whatmatters.models.links import chain
from whatmatters.models.readers.inputs import starts
from whatmatters.models.readers.linear import classifier_links, dense, layer
from whatmatters.models.trees import Unreadable

MATERN_ACTIVATIONS = {
    0.5: Activation(MATERN),
    1.5: Activation(MATERN, 1.0),
    2.5: Activation(MATERN, 1.0, 1 / 3),
}

_MAX_CELLS = 1 << 24  # points x inputs, which are held dense
_FARTHEST = 1e6  # squared kernel widths from the origin; rounding grows with them
_AS_IT_IS = {"raw": None, "response": None}


def read_support_vectors(model: Any, feed: Feed) -> Chain:
    weights, classes = dense(model.dual_coef_), getattr(model, "classes_", ())
    if len(classes) > 2:
        weights = _by_pair(weights, model.n_support_)
    output = layer(weights.T, model.intercept_)
    head = _machine(model, feed, model.support_vectors_, model._gamma, output)
    if not len(classes):
        return Chain(head, _AS_IT_IS)
    response = None
    if hasattr(model, "predict_proba"):
        slopes = model._probA * (-1 if len(classes) == 2 else 1)  # the decision's sign is turned
        response = partial(_coupled, len(classes), slopes, model._probB)
    if len(classes) == 2:
        return Chain(head, classifier_links(model, None, links.above(0, inclusive=True), response))
    by_class = partial(_against_the_rest, len(classes))
    label = chain(by_class if model.break_ties else partial(_votes, len(classes)), links.largest)
    decision = by_class if model.decision_function_shape == "ovr" else None
    return Chain(head, classifier_links(model, decision, label, response))


def read_kernel_ridge(model: Any, feed: Feed) -> Chain:
    gamma = 1 / model.n_features_in_ if model.gamma is None else model.gamma
    return Chain(_machine(model, feed, model.X_fit_, gamma, layer(model.dual_coef_, 0)), _AS_IT_IS)


def read_process(model: Any, feed: Feed) -> Chain:
    parts = _parts(model.kernel_)
    shaped = [(factor, kernel) for factor, kernel in parts if kernel is not None]
    if len(shaped) != 1:
        raise Unreadable("The Gaussian process has a kernel that we cannot read.")
    (factor, kernel), constant = shaped[0], sum(f for f, each in parts if each is None)
    weights = model.alpha_.reshape(len(model.alpha_), -1) * model._y_train_std
    output = layer(factor * weights, constant * weights.sum(axis=0) + model._y_train_mean)
    nu = getattr(kernel, "nu", np.inf)
    activation = Activation(DECAY) if nu == np.inf else MATERN_ACTIVATIONS[nu]
    stretch = 0.5 if nu == np.inf else 2 * nu
    terms = _distances(_points(model.X_train_), stretch**0.5 / np.ravel(kernel.length_scale))
    return Chain(Units(feed, terms, activation, output), _AS_IT_IS)


def _parts(kernel: Any) -> list[tuple[float, Any]]:
    """A kernel between different rows, as a sum of factors times shapes; None is a constant."""
    match kind(kernel).removeprefix("sklearn."):
        case "WhiteKernel":
            return []
        case "ConstantKernel":
            return [(kernel.constant_value, None)]
        case "RBF" | "Matern" if getattr(kernel, "nu", np.inf) in (*MATERN_ACTIVATIONS, np.inf):
            return [(1.0, kernel)]
        case "Sum":
            return _parts(kernel.k1) + _parts(kernel.k2)
        case "Product":
            pairs = [(a, b) for a in _parts(kernel.k1) for b in _parts(kernel.k2)]
            if all(a[1] is None or b[1] is None for a, b in pairs):
                return [(a[0] * b[0], a[1] or b[1]) for a, b in pairs]
    raise Unreadable("The Gaussian process has a kernel that we cannot read.")


def _machine(model: Any, feed: Feed, points: Any, gamma: float, output: Affine) -> Head:
    if model.kernel == "linear":
        return linear_head(feed, layer(points.T @ output.matrix, output.bias))
    if model.kernel == "rbf":
        return Units(feed, _distances(_points(points), gamma**0.5), Activation(DECAY), output)
    is_power = model.kernel in ("poly", "polynomial") and model.degree % 1 == 0
    if not is_power and model.kernel != "sigmoid":
        raise Unreadable(f"{type(model).__name__} has a kernel that we cannot read.")
    start = linear_head(feed, layer(gamma * _points(points).T, model.coef0))
    activation = Activation(POWER, float(model.degree)) if is_power else Activation(TANH)
    return Units(start.feed, start.terms, activation, output)


def _points(points: Any) -> Floats:
    if not 0 < points.shape[0] * points.shape[1] <= _MAX_CELLS:
        raise Unreadable("The kernel machine has no points, or more than we can hold.")
    return dense(points)


def _distances(points: Floats, stretch: Floats | float) -> Affine:
    if np.square(points * stretch).sum(axis=1).max() > _FARTHEST:
        raise Unreadable("The kernel is too narrow for its points' distance from the origin.")
    return Affine.distances(points, stretch)


def _by_pair(weights: Floats, counts: Any) -> Floats:
    """(pairs of classes, vectors), from each vector's weight against each other class."""
    first, pairs = starts(counts), list(combinations(range(len(counts)), 2))
    if len(pairs) * first[-1] > _MAX_CELLS:
        raise Unreadable("The kernel machine has more pairs of classes than we can hold.")
    spread = np.zeros((len(pairs), first[-1]))
    for row, (i, j) in zip(spread, pairs, strict=True):
        for own, other in (i, j - 1), (j, i):
            row[first[own] : first[own + 1]] = weights[other, first[own] : first[own + 1]]
    return spread


def _by_class(n_classes: int, first: Floats, second: Floats) -> Floats:
    """For each class, the sum of what it gets as the first or the second of each pair."""
    sums = np.zeros((n_classes, *first.shape[1:]))
    for p, (i, j) in enumerate(combinations(range(n_classes), 2)):
        sums[i] += first[p]
        sums[j] += second[p]
    return sums


def _votes(n_classes: int, sums: Floats) -> Floats:
    return _by_class(n_classes, (sums > 0) * 1.0, (sums <= 0) * 1.0)


def _against_the_rest(n_classes: int, sums: Floats) -> Floats:
    """Votes, plus less than a third of one for their margins."""
    margins = _by_class(n_classes, sums, -sums)
    votes = _by_class(n_classes, (sums >= 0) * 1.0, (sums < 0) * 1.0)
    return votes + margins / (3 * (np.abs(margins) + 1))


def _coupled(n_classes: int, slopes: Floats, shifts: Floats, sums: Floats) -> Floats:
    """Probabilities from those of the pairs (Wu, Lin and Weng 2004), stopped where libsvm stops."""
    scores = sums.reshape(len(sums), -1) * slopes[:, None] + shifts[:, None]
    wins = links.sigmoid(scores, -1).clip(1e-7, 1 - 1e-7)
    (i, j), each = np.triu_indices(n_classes, 1), np.arange(n_classes)
    form = np.empty((n_classes, n_classes, wins.shape[1]))  # whose value at p is to be least
    form[i, j] = form[j, i] = -wins * (1 - wins)
    form[each, each] = _by_class(n_classes, (1 - wins) ** 2, wins**2)
    found, moving = np.full(form.shape[1:], 1 / n_classes), np.arange(wins.shape[1])
    for _ in range(max(100, n_classes)):
        p = found[:, moving]
        slope = np.einsum("ijn,jn->in", form, p)
        far = np.abs(slope - (p * slope).sum(axis=0)).max(axis=0) >= 0.005 / n_classes
        if not far.any():
            break
        moving, form, p, slope = moving[far], form[..., far], p[:, far], slope[:, far]
        for k in each:
            step = ((p * slope).sum(axis=0) - slope[k]) / form[k, k]
            p[k] += step
            p, slope = p / (1 + step), (slope + step * form[k]) / (1 + step)
        found[:, moving] = p
    return found[int(n_classes == 2) :].reshape(-1, *sums.shape[1:])
