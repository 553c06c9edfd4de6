"""Models that start from sums of terms: linear ones, projections, networks and EBMs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from whatmatters.arrays import Floats
from whatmatters.kernels.swap.terms import RELU, SIGMOID, TANH, Activation
from whatmatters.models import links
from whatmatters.models.chain import Affine, Called, Chain, Feed, Head, Tables, Units, linear_head
from whatmatters.models.kinds import kind
from whatmatters.models.links import Link, chain
from whatmatters.models.trees import Unreadable

_TUNED = (
    *("Ridge", "Lasso", "ElasticNet", "Lars", "LassoLars", "OrthogonalMatchingPursuit"),
    *("MultiTaskLasso", "MultiTaskElasticNet", "LogisticRegression", "RidgeClassifier"),
)
_REGRESSORS = ("Huber", "Quantile", "TheilSen", "Poisson", "Gamma", "Tweedie")
KINDS = (
    *(name + suffix for name in _TUNED for suffix in ("", "CV")),
    *(f"{name}Regressor" for name in (*_REGRESSORS, "SGD", "PassiveAggressive")),
    *("LinearRegression", "LassoLarsIC", "BayesianRidge", "ARDRegression", "PLSRegression"),
    *("LinearSVR", "LinearSVC", "SGDClassifier", "PassiveAggressiveClassifier", "Perceptron"),
    "LinearDiscriminantAnalysis",
)
_ACTIVATIONS = {"relu": RELU, "tanh": TANH, "logistic": SIGMOID}
EBM_KINDS = tuple(f"interpret.ExplainableBoosting{task}" for task in ("Regressor", "Classifier"))
_EBM_LINKS = {"identity": None, "log": np.exp, "logit": links.sigmoid, "mlogit": links.softmax}


def dense(array: Any) -> Floats:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, float)


def layer(matrix: Any, bias: Any) -> Affine:
    """From weights (inputs, sums) or (inputs,), and a bias for each sum or for all."""
    matrix = dense(matrix)
    matrix = np.ascontiguousarray(matrix.reshape(len(matrix), -1))
    return Affine(matrix, np.zeros(matrix.shape[1]) + np.ravel(bias))


def read(model: Any, feed: Feed) -> Chain:
    terms, scales = coefficients(model)
    return Chain(linear_head(feed, terms), scales)


def coefficients(model: Any) -> tuple[Affine, dict[str, Link]]:
    """A linear model's sums, and its links."""
    terms = layer(model.coef_.T, model.intercept_)
    if kind(model) == "sklearn.PLSRegression":
        terms = Affine(terms.matrix, terms.bias - model._x_mean @ terms.matrix)
    if not hasattr(model, "classes_"):
        logged = hasattr(model, "_base_loss") and type(model._base_loss.link).__name__ == "LogLink"
        return terms, {"raw": None, "response": np.exp if logged else None}
    label = links.winner(len(terms.bias), 0)
    response = _probabilities(model, len(terms.bias)) if hasattr(model, "predict_proba") else None
    return terms, classifier_links(model, None, label, response)


def classifier_links(model: Any, decision: Link, label: Link, response: Link) -> dict[str, Link]:
    """`response` is None for a classifier without probabilities."""
    certain = chain(label, partial(links.indicators, n_classes=len(model.classes_)))
    return {"raw": decision, "decision": decision, "label": label, "response": response or certain}


def _probabilities(model: Any, n_sums: int) -> Link:
    chances = _clipped if getattr(model, "loss", "") == "modified_huber" else links.sigmoid
    if n_sums == 1:
        return chances
    one_against_all = hasattr(model, "loss") or getattr(model, "solver", "") == "liblinear"
    if one_against_all or getattr(model, "multi_class", "") == "ovr":
        return chain(chances, _shares)
    return links.softmax


def _clipped(sums: Floats) -> Floats:
    return (sums.clip(-1, 1) + 1) / 2


def _shares(chances: Floats) -> Floats:
    """Of the total; equal ones where it is 0."""
    return links.normalise(chances + ~chances.any(axis=0))


def projection(step: Any) -> Affine | None:
    """A step as a linear map, if it is one that mixes its columns."""
    match kind(step).removeprefix("sklearn."):
        case "TruncatedSVD":
            return layer(step.components_.T, 0)
        case "PCA" | "IncrementalPCA":
            spread = np.sqrt(step.explained_variance_)
            if spread.min() <= 1e-6 * spread.max():  # such a component is mostly rounding
                return None
            matrix = dense(step.components_.T) / (spread if step.whiten else 1)
            return layer(matrix, -(np.ravel(step.mean_) @ matrix))
    return None


def scaling(step: Any) -> Affine | None:
    """A standard scaler as a linear map, which a projection before it can take in."""
    if kind(step) != "sklearn.StandardScaler":
        return None
    factors = np.ones(step.n_features_in_) / (step.scale_ if step.with_std else 1)
    return layer(np.diag(factors), -step.mean_ * factors if step.with_mean else 0)


def read_network(model: Any, feed: Feed) -> Chain:
    first, *rest = map(layer, model.coefs_, model.intercepts_)
    head: Head
    if not rest or model.activation == "identity":
        head = linear_head(feed, reduce(Affine.then, rest, first))
    elif len(rest) == 1:
        start = linear_head(feed, first)
        head = Units(start.feed, start.terms, Activation(_ACTIVATIONS[model.activation]), rest[0])
    else:  # the further layers are matrix products, whatever was swapped
        from sklearn.neural_network._base import ACTIVATIONS

        ask = partial(_layers, ACTIVATIONS[model.activation], rest)
        head = Called(feed.project(first), ask, model.n_outputs_)
    outputs = {"identity": None, "exp": np.exp, "logistic": links.sigmoid, "softmax": links.softmax}
    response = outputs[model.out_activation_]
    label = links.largest if response is links.softmax else links.above(0)
    return Chain(head, {"raw": response, "response": response, "label": label})


def _layers(bend: Callable[[Floats], None], layers: Sequence[Affine], sums: Floats) -> Floats:
    for each in layers:
        bend(sums)  # in place
        sums = each.sums(sums)
    return sums.T


def read_ebm(model: Any, feed: Feed) -> Chain:
    """One of interpret's explainable boosting machines: a table for each feature and pair."""
    if model.link_ not in _EBM_LINKS or max(map(len, model.term_features_), default=3) > 2:
        raise Unreadable("The boosting machine has a link or a term that we cannot read.")
    bias = np.ravel(model.intercept_).astype(float)
    sizes: dict[tuple[int, int], int] = {}  # the bins of a feature, alone or in pairs
    tables = []
    for features, scores in zip(model.term_features_, model.term_scores_, strict=True):
        binnings = [(j, min(len(features), len(model.bins_[j])) - 1) for j in features]
        sizes.update(zip(binnings, scores.shape, strict=False))
        by_output = np.moveaxis(scores.reshape(*scores.shape[: len(features)], -1), -1, 0)
        tables.append((tuple(map(list(sizes).index, binnings)), np.ascontiguousarray(by_output)))
    columns = [j for j, _ in sizes]
    coders = [_coder(model, sizes, level) for level in range(2)]
    binned = Feed(feed, partial(_bins, coders, len(sizes)), feed.source[columns], feed.mixed)
    head, response = Tables(binned, tables, bias), _EBM_LINKS[model.link_]
    if not hasattr(model, "classes_"):
        return Chain(head, {"raw": response, "response": response})
    return Chain(head, classifier_links(model, None, links.winner(len(bias), 0), response))


def _coder(model: Any, sizes: dict[tuple[int, int], int], level: int) -> tuple[Any, list[int]]:
    """A model whose terms are the numbers of the bins, so that interpret does its own binning."""
    own = {i: (j, size) for i, ((j, at), size) in enumerate(sizes.items()) if at == level}
    coder = copy(model)
    coder.bins_ = [levels[level:][:1] or levels for levels in model.bins_]
    coder.term_features_ = [(j,) for j, _ in own.values()]
    coder.term_scores_ = [np.arange(size, dtype=float) for _, size in own.values()]
    coder.intercept_ = 0.0
    return coder, list(own)


def _bins(coders: list[tuple[Any, list[int]]], width: int, X: Any) -> Any:
    codes = np.empty((X.shape[0], width), np.intp)
    for coder, inputs in coders:
        if inputs:
            codes[:, inputs] = coder.eval_terms(X)
    return codes
