"""interpret's explainable boosting machines: a table for each feature and each pair."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from whatmatters.models import links
from whatmatters.models.chain import Chain, Feed, Tables
from whatmatters.models.readers.linear import classifier_links
from whatmatters.models.trees import Unreadable

KINDS = tuple(f"interpret.ExplainableBoosting{task}" for task in ("Regressor", "Classifier"))
_LINKS = {"identity": None, "log": np.exp, "logit": links.sigmoid, "mlogit": links.softmax}


def read(model: Any, feed: Feed) -> Chain:
    if model.link_ not in _LINKS or max(map(len, model.term_features_), default=3) > 2:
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
    binned = Feed(feed, _Codes(coders, len(sizes)), feed.source[columns], feed.mixed)
    head, response = Tables(binned, tables, bias), _LINKS[model.link_]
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


class _Codes:
    def __init__(self, coders: list[tuple[Any, list[int]]], width: int) -> None:
        self.coders, self.width = coders, width

    def __call__(self, X: Any) -> Any:
        codes = np.empty((X.shape[0], self.width), np.intp)
        for coder, inputs in self.coders:
            if inputs:
                codes[:, inputs] = coder.eval_terms(X)
        return codes
