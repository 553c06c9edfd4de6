"""A model of two classes, seen from the class that it puts first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, Transform
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.wrapped import WrappedEngine, WrappedShap, total_weight
from whatmatters.models.calls import compose
from whatmatters.models.links import Link, chain
from whatmatters.models.predictor import then
from whatmatters.models.trees import TreeModel

T = TypeVar("T")


@dataclass(frozen=True)
class _Flip:
    """One score becomes `top` less itself; a score for each class changes places."""

    top: float

    def __call__(self, values: Floats, weight: float = 1.0) -> Floats:
        return self.top * weight - values if len(values) == 1 else values[::-1].copy()


class FlippedEngine(WrappedEngine):
    def __init__(self, inner: Engine) -> None:
        own, (target,) = inner.predictor, inner.predictor.targets
        shares = own.scales["response"], own.scales["label"]
        self.flips = {name: _Flip(1.0 * (ask in shares)) for name, ask in own.scales.items()}
        scales = {name: then(own.scales[name], flip) for name, flip in self.flips.items()}
        targets = (replace(target, classes=(target.classes or ())[::-1]),)
        super().__init__(inner, replace(own, scales=scales, targets=targets))

    @cached_property
    def trees(self) -> TreeModel | None:
        """With sums that rise with the other class."""
        if (model := self.inner.trees) is None:
            return None
        trees, flip = model.trees, self.flips["raw"]
        back: Link = flip
        if not self.predictor.raw_for_each_class:  # members, as in a vote, may each have a sum
            trees = replace(trees, value=-trees.value, base=flip.top - trees.base)
            back = partial(np.subtract, flip.top)
        else:
            output = trees.output if trees.value.shape[1] > 1 else 1 - trees.output
            trees = replace(trees, value=trees.value[:, ::-1], output=output, base=flip(trees.base))
        links = {
            scale: link and chain(chain(back, link), self.flips[scale])
            for scale, link in model.links.items()
            if scale in self.flips
        }
        return replace(model, trees=trees, links=links)

    def predict(self, table: Table, scale: str) -> Floats:
        return self.flips[scale](self.inner.predict(table, scale))

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        flip = self.flips[scale]

        def flipped(block: Block) -> T:
            return fold(replace(block, base=flip(block.base), values=flip(block.values)))

        return self.inner.swap(table, donors, index, groups, scale, flipped)

    def _summed(self, ask: Callable[..., Floats], *given: Any) -> Floats:
        """One of the inner engine's totals, whose last arguments are a scale and a transform."""
        *rows, scale, transform = given
        flip = self.flips[scale]
        if transform is not None:
            return ask(*rows, scale, compose(flip, transform))
        return flip(ask(*rows, scale), total_weight(*rows[:2]))

    def totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        groups: Groups,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        return self._summed(self.inner.totals, table, weight, points, groups, scale, transform)

    def pair_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        pairs: Sequence[tuple[int, int]],
        at: Ints,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        given = table, weight, points, pairs, at, scale, transform
        return self._summed(self.inner.pair_totals, *given)

    def rest_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        columns: Sequence[int],
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        given = table, weight, points, columns, scale, transform
        return self._summed(self.inner.rest_totals, *given)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        explainer = self.inner.shap(request, n_features)
        return WrappedShap(explainer, self.flips[request.scale](explainer.base), change=_flipped)


def _flipped(block: ShapValues) -> ShapValues:
    values, pairs = (a if a is None else _Flip(0)(a.T).T for a in block[:2])
    errors = None if block.errors is None else block.errors[..., ::-1]
    return ShapValues(values, pairs, errors)  # type: ignore[arg-type]
