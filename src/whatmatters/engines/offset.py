"""Each row's own offset, added to the raw score before the link."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, TotalsRequest, Transform
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.wrapped import WrappedEngine, WrappedShap
from whatmatters.models.adapters.functions import is_clearly_closer
from whatmatters.models.links import Link, above, apply, chain, sigmoid
from whatmatters.text import commanded, option

T = TypeVar("T")

_PROBE_ROWS = 32
_TINY = np.finfo(float).tiny


class OffsetEngine(WrappedEngine):
    """The offset belongs to the table, so it stays with its row whatever is swapped."""

    def __init__(self, inner: Engine, table: Table) -> None:
        super().__init__(inner, inner.predictor)
        link, self.takes_log = _link(inner, table)
        self.links = {"raw": None, "decision": None, "response": link}
        self.links["label"] = chain(link, above(0.5))
        self.ignores_rows = False

    def _shift(self, table: Table) -> Floats:
        own = np.zeros(len(table)) if table.offset is None or self.ignores_rows else table.offset
        return own - self.predictor.objective.intercept

    def _adds(self, scale: str, transform: Transform) -> bool:
        """Whether the answer is the inner engine's raw one plus the offset."""
        return transform is None and self.links[scale] is None and not self.takes_log

    def _raw(self, inner: Floats) -> Floats:
        return np.log(np.maximum(inner, _TINY)) if self.takes_log else inner

    def predict(self, table: Table, scale: str) -> Floats:
        raw = self._raw(self.inner.predict(table, "raw"))
        return apply(self.links[scale], raw + self._shift(table))

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        shift, link = self._shift(table), self.links[scale]

        def shifted(block: Block) -> T:
            own = shift[block.rows]
            base = self._raw(block.base) + own
            values = np.add(self._raw(block.values), own[:, None], out=block.values)
            return fold(replace(block, base=apply(link, base), values=apply(link, values)))

        return self.inner.swap(table, donors, index, groups, "raw", shifted)

    def totals(self, request: TotalsRequest) -> Floats:
        if not self._adds(request.scale, request.transform):
            return super().totals(request)
        sums = self.inner.totals(replace(request, scale="raw"))
        if request.rest:  # the offset is among the rest, and so comes from the point
            return sums + request.weights.sum() * self._shift(request.points)
        return sums + request.weights @ self._shift(request.table)

    def has_paths(self, scale: str) -> bool:
        return self._adds(scale, None) and self.inner.has_paths("raw")

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        """Of the model at an offset of 0, so that all the rows have one base value."""
        if self._adds(request.scale, None):
            explainer = self.inner.shap(replace(request, scale="raw"), n_features)
            return WrappedShap(explainer, explainer.base - self.predictor.objective.intercept)
        at_zero = copy(self)
        at_zero.ignores_rows = True
        return Engine.shap(at_zero, request, n_features)

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        if self._adds(scale, transform):
            return self.inner.pair_rows(n_features, "raw")
        return Engine.pair_rows(self, n_features, scale)


def _link(engine: Engine, table: Table) -> tuple[Link, bool]:
    """What takes the raw score to the response, and whether that score is the response's log.

    The latter holds for a model of rates that has no raw score, such as a mean of several.
    """
    predictor = engine.predictor
    known: list[Link] = [sigmoid] if predictor.is_classifier else [None, np.exp, sigmoid]
    if predictor.link is not None:
        known = [predictor.link]
    elif engine.trees is not None and engine.trees.links["raw"] is None:
        known += filter(None, [engine.trees.links["response"]])
    probe = table.take(np.linspace(0, len(table) - 1, min(_PROBE_ROWS, len(table)), dtype=int))
    raw, response = engine.predict(probe, "raw"), engine.predict(probe, "response")
    is_bare = not predictor.is_classifier and np.array_equal(raw, response)
    if is_bare and predictor.objective.link in ("log", "other"):
        if predictor.objective.link == "log" and (response >= 0).all():
            return np.exp, True
    elif len(raw) == len(predictor.targets):  # an offset would cancel in a softmax
        for link in known:
            with np.errstate(over="ignore"):
                if np.allclose(apply(link, raw), response, rtol=1e-5, atol=1e-12):
                    return link, False
    raise ValueError(
        f"{option('offset')} is added to a raw score before its link, and this model has no one "
        "such score a row. Leave it out"
        + ("." if commanded() else ", or pass a function that reads the offset from a column.")
    )


def check_added(engine: Engine, rows: Sample) -> None:
    """For a model of unknown link, raise if y shows that the offset is a log exposure."""
    objective, offset = engine.predictor.objective, rows.table.offset
    if objective.link or objective.censored or engine.predictor.is_classifier:
        return
    assert rows.y is not None and offset is not None
    added = engine.predict(rows.table, "response")
    if not np.array_equal(added, engine.predict(rows.table, "raw")):  # so it has a known link
        return
    own = added - offset
    with np.errstate(all="ignore"):
        for logged in own * np.exp(offset), np.exp(added):  # a rate, or a rate's logarithm
            if is_clearly_closer(logged, added, rows.y):
                raise ValueError(
                    f"The model does not say what its link is, and y fits far better if "
                    f"{option('offset')} is the logarithm of an exposure than if it is added. If "
                    f"the model predicts a rate, pass {option('loss', 'poisson_deviance')}, or "
                    f"another deviance. To add the offset, pass {option('loss', 'squared_error')}."
                )
