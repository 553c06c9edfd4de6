"""Reading a model as a chain of stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from whatmatters.data.table import as_table
from whatmatters.models import links
from whatmatters.models.adapters.columns import match_columns, reorder
from whatmatters.models.adapters.estimators import describe
from whatmatters.models.chain import (
    MIXED,
    Affine,
    Called,
    Chain,
    Feed,
    Head,
    Joined,
    Linked,
    TreeSum,
    linear_head,
)
from whatmatters.models.feeding import Inputs, take
from whatmatters.models.kinds import configured, kind, stages, transform
from whatmatters.models.predictor import Predictor
from whatmatters.models.read_trees import WRAPPERS, read_trees, with_scales
from whatmatters.models.readers import catboost, linear, machines, wrappers
from whatmatters.models.readers.catboost_statistics import read_combined
from whatmatters.models.readers.steps import by_levels, follow, is_column_wise
from whatmatters.models.trees import Unreadable

_READERS: dict[str, Callable[[Any, Feed], Chain]] = {
    **{f"sklearn.{name}": linear.read for name in linear.KINDS},
    **{f"sklearn.MLP{task}": linear.read_network for task in ("Regressor", "Classifier")},
    **{f"sklearn.{n}": machines.read_support_vectors for n in ("SVC", "SVR", "NuSVC", "NuSVR")},
    "sklearn.KernelRidge": machines.read_kernel_ridge,
    "sklearn.GaussianProcessRegressor": machines.read_process,
    **dict.fromkeys(linear.EBM_KINDS, linear.read_ebm),
}
_STACK_SCALES = {"predict_proba": "response", "decision_function": "decision"}


def read_chain(predictor: Predictor, rows: Inputs) -> tuple[Mapping[str, Head], Feed]:
    """The head for each of the predictor's scales, and the feed of a Pipeline's last stage.

    It is for rows like these, and raises `Unreadable`.
    """
    feed = Feed.of_rows(len(rows.table.names), sparse.issparse(rows.table.native))
    if (order := match_columns(predictor.model, rows.table)) is not None:
        feed = Feed(None, partial(reorder, order), order[order >= 0])
    reader = _Reader(rows, predictor)
    *steps, last = stages(predictor.model)
    prepared = reader.through(steps, feed)
    last, feed = reader.front(last, prepared)
    try:
        found = reader.last(last, feed)
    except Unreadable:
        if feed.before is None or (feed.before.before is None and _is_all_mixed(feed)):
            raise  # nothing is left to gain
        return reader.called(last, feed), prepared
    found = Chain(found.head, with_scales(found.links, predictor))
    return {s: found.on(s, len(predictor.outputs(s))) for s in predictor.scales}, prepared


class _Reader:
    """Reads a model stage by stage, with a few rows that show what each step gives."""

    def __init__(self, rows: Inputs, whole: Predictor) -> None:
        self.rows, self.whole = rows, whole

    def front(self, model: Any, feed: Feed) -> tuple[Any, Feed]:
        """A Pipeline's last stage, and the feed that its steps make."""
        *steps, last = stages(model)
        if kind(last) in ("sklearn.RFE", "sklearn.RFECV"):
            return self.front(last.estimator_, self.through([*steps, last], feed))
        return last, self.through(steps, feed)

    def through(self, steps: list[Any], feed: Feed) -> Feed:
        """Each run of steps that keep the columns apart is a feed, and so is each other step."""
        while steps:
            terms = linear.projection(steps[0])
            if terms is None and feed.terms is not None:
                terms = linear.scaling(steps[0])
            if terms is not None:
                feed, steps = feed.project(terms, configured(steps[0].transform)), steps[1:]
                continue
            count = 1
            while count < len(steps) and is_column_wise(steps[count]):
                count += 1
            feed, steps = self._called_steps(steps[:count], feed), steps[count:]
        return feed

    def _called_steps(self, steps: list[Any], before: Feed) -> Feed:
        function = configured(partial(transform, steps))
        made = function(self.rows.copied(before))
        if len(getattr(made, "shape", ())) != 2:
            raise Unreadable(f"The pipeline's {type(steps[-1]).__name__} step gives no table.")
        inputs, mixed = follow(steps, made.shape[1], len(before.source))
        if quick := by_levels(steps[0], self.rows.native(before)):
            function = configured(partial(transform, [quick, *steps[1:]]))
        source = np.where(inputs == MIXED, MIXED, before.source[inputs])
        columns = set(before.source[mixed].tolist())
        if MIXED in columns or (source[inputs != MIXED] == MIXED).any():
            columns |= before.mixed
        feed = Feed(before, function, source, frozenset(columns - {MIXED}), sparse.issparse(made))
        self.rows.keep(feed, made)
        return feed

    def read(self, model: Any, feed: Feed) -> Chain:
        return self.last(*self.front(model, feed))

    def last(self, model: Any, feed: Feed) -> Chain:
        name = kind(model)
        if name in _READERS:
            return _READERS[name](model, feed)
        if name in ("sklearn.StackingClassifier", "sklearn.StackingRegressor"):
            return self._stack(model, feed)
        predictor = self._predictor(model, feed)
        if name in catboost.KINDS and (found := read_combined(model, feed, predictor)):
            return found
        try:
            trees = read_trees(predictor, as_table(self.rows.native(feed)))
            return Chain(TreeSum(feed, trees, predictor), trees.links)
        except Unreadable:
            if WRAPPERS.get(name) in (None, wrappers.read_bagging, wrappers.read_elimination):
                raise
        if WRAPPERS[name] is wrappers.read_voting:
            scale = "label" if getattr(model, "voting", "") == "hard" else "response"
            return wrappers.read_voting(
                model, lambda member: Chain(self._member(member, feed, scale), {scale: None})
            )
        return WRAPPERS[name](model, partial(self.read, feed=feed))

    def called(self, model: Any, feed: Feed) -> dict[str, Head]:
        predictor = self._predictor(model, feed)
        scales = predictor.scales.items()
        heads = {ask: Called(feed, ask, len(predictor.outputs(scale))) for scale, ask in scales}
        return {scale: heads[ask] for scale, ask in scales}

    def _predictor(self, model: Any, feed: Feed) -> Predictor:
        if not hasattr(model, "predict"):
            raise Unreadable("The model is a function, whose inside we cannot see.")
        if model is self.whole.model and feed.transform is None:
            return self.whole
        described = describe(model, lambda: take(self.rows.native(feed), np.zeros(2, int)))
        return described.wrapped(configured)

    def _member(self, model: Any, feed: Feed, scale: str) -> Head:
        """A member of an ensemble on one scale: read if it can be, and else called."""
        last, feed = self.front(model, feed)
        n_classes = 0 if scale == "label" else len(getattr(last, "classes_", ()))
        with suppress(Unreadable):
            found = self.last(last, feed)
            if scale in found.links:
                return found.on(scale, n_classes if n_classes > 2 else 1)
        return self.called(last, feed)[scale]

    def _stack(self, model: Any, feed: Feed) -> Chain:
        final, own = model.final_estimator_, "label" if hasattr(model, "classes_") else "response"
        is_linear = _READERS.get(kind(final)) is linear.read
        if model.passthrough and not is_linear:
            raise Unreadable("The stack passes its columns on to an estimator that is not linear.")
        pairs = zip(model.estimators_, model.stack_method_, strict=True)
        head = Joined([self._member(m, feed, _STACK_SCALES.get(how, own)) for m, how in pairs])
        if is_linear:
            terms, scales = linear.coefficients(final)
            width = len(terms.bias)
            if model.passthrough:  # the columns' own terms are one more member
                weights, rest = np.split(terms.matrix, [head.width])
                head = Joined([*head.heads, linear_head(feed, Affine(rest, np.zeros(width)))])
                terms = Affine(np.vstack([weights, np.eye(width)]), terms.bias)
            return Chain(Linked(head, terms, width), scales)
        asks = describe(final, lambda: np.zeros((2, head.width))).wrapped(configured).scales
        return Chain(head, {scale: links.by_rows(ask) for scale, ask in asks.items()})


def _is_all_mixed(feed: Feed) -> bool:
    return bool((feed.source == MIXED).all()) and feed.is_opaque
