"""A classifier whose training rows lacked some classes, seen with all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.engines.base import Block, Engine, Groups
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.wrapped import WrappedEngine, WrappedShap
from whatmatters.models.predictor import then
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_NEVER = -14.0  # the score of a class that a model has not met: odds of one in a million


def with_every_class(inner: Engine, targets: tuple[Target, ...]) -> Engine:
    """`inner` itself, unless it lacks some of the one target's classes."""
    lacks = len(inner.predictor.targets[0].classes or ()) < len(targets[0].classes or ())
    return WidenedEngine(inner, targets[0]) if lacks else inner


@dataclass(frozen=True, eq=False)
class _Affine:
    matrix: Floats  # (all classes, the model's outputs)
    constant: Floats

    def __call__(self, values: Floats) -> Floats:
        shifted = np.einsum("ck,k...->c...", self.matrix, values).T + self.constant
        return np.ascontiguousarray(shifted.T)


def _widening(known: Ints, n_classes: int, n_outputs: int, is_chance: bool) -> _Affine:
    matrix, constant = np.eye(n_classes)[:, known], np.full(n_classes, 0.0 if is_chance else _NEVER)
    constant[known] = 0
    if n_outputs == 1:  # of two classes, the second's chance or log-odds
        matrix = matrix @ [[-1], [1]] / (1 if is_chance else 2)
        constant[known[0]] = is_chance
    return _Affine(matrix, constant)


def _relabelled(known: Ints, labels: Floats) -> Floats:
    return known[labels.astype(np.intp)].astype(float)


class WidenedEngine(WrappedEngine):
    def __init__(self, inner: Engine, target: Target) -> None:
        own, every = inner.predictor, target.classes or ()
        known = np.array([every.index(label) for label in own.targets[0].classes or ()])
        self.maps: dict[str, Any] = {"label": partial(_relabelled, known)}
        for name, ask in own.scales.items():
            if name != "label" and ask in (own.scales["response"], own.scales["raw"]):
                is_chance = ask is own.scales["response"]
                self.maps[name] = _widening(known, len(every), len(own.outputs(name)), is_chance)
        scales = {name: then(own.scales[name], widen) for name, widen in self.maps.items()}
        super().__init__(inner, replace(own, scales=scales, targets=(target,)))
        self.why_no_trees = "Its training rows lacked a class."

    @property
    def trees(self) -> TreeModel | None:
        return None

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
        widen = self.maps[scale]

        def widened(block: Block) -> T:
            return fold(replace(block, base=widen(block.base), values=widen(block.values)))

        return self.inner.swap(table, donors, index, groups, scale, widened)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        explainer, widen = self.inner.shap(request, n_features), self.maps[request.scale]
        return WrappedShap(explainer, widen(explainer.base), change=partial(_spread, widen.matrix))


def _spread(matrix: Floats, block: ShapValues) -> ShapValues:
    maps = matrix, matrix, np.abs(matrix)
    arrays: list[Any] = [a if a is None else a @ m.T for a, m in zip(block, maps, strict=True)]
    return ShapValues(*arrays)
