"""Engines that stand between the methods and another engine, and those that map its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.engines.base import Block, Engine, Groups, TotalsRequest, Transform
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.models.chain import Affine
from whatmatters.models.links import Link, chain
from whatmatters.models.predictor import Predictor, then
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_NEVER = -14.0  # the score of a class that a model has not met: odds of one in a million


class WrappedEngine(Engine):
    def __init__(self, inner: Engine, predictor: Predictor) -> None:
        super().__init__(predictor, inner.reason, inner.n_threads)
        self.inner, self.name, self.calls_model = inner, inner.name, inner.calls_model
        self.trees, self.why_no_trees = inner.trees, inner.why_no_trees
        self.takes_pieces_together = inner.takes_pieces_together

    def prepared(self, table: Table) -> Any:
        return self.inner.prepared(table)

    def judges(self, table: Table) -> Bools | None:
        return self.inner.judges(table)

    def has_paths(self, scale: str) -> bool:
        return self.inner.has_paths(scale)

    def affordable_rows(self, n_rows: int) -> int:
        return self.inner.affordable_rows(n_rows)

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        return self.inner.pair_rows(n_features, scale, transform)


@dataclass(frozen=True, eq=False)
class WrappedShap:
    """Another explainer's values, for other rows or on another scale."""

    inner: Explainer
    base: Floats
    rows: Callable[[Table], Table] | None = None
    change: Callable[[ShapValues], ShapValues] | None = None

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        blocks = self.inner(table if self.rows is None else self.rows(table))
        return blocks if self.change is None else map(self.change, blocks)


def mapped_shap(inner: Explainer, outputs: Affine) -> Explainer:
    """The SHAP values of an affine map of the outputs."""
    return WrappedShap(inner, outputs(inner.base), change=partial(_mapped, outputs.matrix))


def _mapped(matrix: Floats, block: ShapValues) -> ShapValues:
    both = zip(block, (matrix, matrix, np.abs(matrix)), strict=True)
    arrays: list[Any] = [a if a is None else np.tensordot(a, m, 1) for a, m in both]
    return ShapValues(*arrays)


class MappedEngine(WrappedEngine):
    """A classifier seen with other classes. Each scale has a map, affine but for the labels."""

    def __init__(self, inner: Engine, target: Target, maps: Mapping[str, Any]) -> None:
        scales = {name: then(inner.predictor.scales[name], maps[name]) for name in maps}
        super().__init__(inner, replace(inner.predictor, scales=scales, targets=(target,)))
        self.maps = maps

    def predict(self, table: Table, scale: str) -> Floats:
        return self.maps[scale](self.inner.predict(table, scale))

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        outputs = self.maps[scale]

        def mapped(block: Block) -> T:
            return fold(replace(block, base=outputs(block.base), values=outputs(block.values)))

        return self.inner.swap(table, donors, index, groups, scale, mapped)

    def totals(self, request: TotalsRequest) -> Floats:
        outputs = self.maps[request.scale]
        if request.transform is None and isinstance(outputs, Affine):
            return outputs.of_totals(self.inner.totals(request), float(request.weights.sum()))
        return self.inner.totals(replace(request, transform=chain(outputs, request.transform)))

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return mapped_shap(self.inner.shap(request, n_features), self.maps[request.scale])


def flipped(inner: Engine) -> Engine:
    """A model of two classes, seen from the class that it puts first."""
    own, (target,) = inner.predictor, inner.predictor.targets
    maps = {}
    for name, ask in own.scales.items():
        if len(own.outputs(name)) == 2:  # a score for each class
            maps[name] = Affine(np.eye(2)[::-1].copy(), np.zeros(2))
        else:
            is_share = ask in (own.scales["response"], own.scales["label"])
            maps[name] = Affine(-np.eye(1), np.full(1, float(is_share)))
    engine = MappedEngine(inner, replace(target, classes=(target.classes or ())[::-1]), maps)
    engine.trees = inner.trees and _flipped_trees(inner.trees, maps)
    return engine


def _flipped_trees(model: TreeModel, maps: Mapping[str, Affine]) -> TreeModel:
    """With sums that rise with the other class."""
    trees, flip = model.trees, maps["raw"]
    back: Link = flip
    if len(flip.bias) == 1:  # members, as in a vote, may each have a sum
        back = partial(np.subtract, flip.bias[0])
        trees = replace(trees, value=-trees.value, base=flip.bias[0] - trees.base)
    else:
        output = trees.output if trees.value.shape[1] > 1 else 1 - trees.output
        trees = replace(trees, value=trees.value[:, ::-1], output=output, base=flip(trees.base))
    known = {scale: link for scale, link in model.links.items() if scale in maps}
    links = {scale: link and chain(chain(back, link), maps[scale]) for scale, link in known.items()}
    return replace(model, trees=trees, links=links)


def with_every_class(inner: Engine, targets: tuple[Target, ...]) -> Engine:
    """A classifier whose training rows may have lacked some classes, seen with all of them."""
    own, every = inner.predictor, targets[0].classes or ()
    if len(own.targets[0].classes or ()) >= len(every):
        return inner
    known = np.array([every.index(label) for label in own.targets[0].classes or ()])
    maps: dict[str, Any] = {"label": partial(_relabelled, known)}
    for name, ask in own.scales.items():
        if name != "label" and ask in (own.scales["response"], own.scales["raw"]):
            is_chance = ask is own.scales["response"]
            maps[name] = _widening(known, len(every), len(own.outputs(name)), is_chance)
    engine = MappedEngine(inner, targets[0], maps)
    engine.trees, engine.why_no_trees = None, "Its training rows lacked a class."
    return engine


def _widening(known: Ints, n_classes: int, n_outputs: int, is_chance: bool) -> Affine:
    matrix, constant = np.eye(n_classes)[known], np.full(n_classes, 0.0 if is_chance else _NEVER)
    constant[known] = 0
    if n_outputs == 1:  # of two classes, the second's chance or log-odds
        matrix = [[-1, 1]] @ matrix / (1 if is_chance else 2)
        constant[known[0]] = is_chance
    return Affine(matrix, constant)


def _relabelled(known: Ints, labels: Floats) -> Floats:
    return known[labels.astype(np.intp)].astype(float)
