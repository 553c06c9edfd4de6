"""A model as stages: *feeds* turn the rows into inputs, and *heads* compute sums from those."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.swap.statistics import LevelTrees, Lookups
from whatmatters.kernels.swap.terms import Activation
from whatmatters.models.links import Link, compose
from whatmatters.models.predictor import Ask, Predictor
from whatmatters.models.trees import TreeModel

MIXED = -1  # the source of an input that may be made from several columns


@dataclass(frozen=True, eq=False)
class Affine:
    """An affine map, `x @ matrix + bias`. For distances, each x adds `x² * squares + offsets`."""

    matrix: Floats  # (inputs, sums)
    bias: Floats  # (sums,)
    squares: Floats | None = None  # (inputs,)
    offsets: Floats | None = None  # (inputs, sums), wherever there are squares

    @classmethod
    def distances(cls, points: Floats, stretch: Floats | float = 1.0) -> Affine:
        """The squared distance to each point, with each input multiplied by `stretch`."""
        squares = np.broadcast_to(np.square(stretch), points.shape[1])
        scaled = np.ascontiguousarray((points * squares).T)
        return cls(-2 * scaled, np.zeros(len(points)), squares, scaled * points.T)

    def of(self, x: Any, inputs: Ints | slice = slice(None)) -> Floats:
        """(rows, sums): the terms of some inputs together, given their values (rows, inputs)."""
        matrix = self.matrix[inputs]
        if self.squares is not None and self.offsets is not None:
            is_sparse = sparse.issparse(x)
            more = np.ones((x.shape[0], 2))
            more[:, 0] = (x.multiply(x) if is_sparse else x * x) @ self.squares[inputs]
            x = sparse.hstack([x, more], format="csr") if is_sparse else np.hstack([x, more])
            matrix = np.vstack([matrix, np.ones(len(self.bias)), self.offsets[inputs].sum(axis=0)])
        return x.dot(matrix)

    def sums(self, x: Any) -> Floats:
        sums = self.of(x)
        sums += self.bias
        return sums

    def then(self, second: Affine) -> Affine:
        """One linear map after another."""
        return Affine(self.matrix @ second.matrix, self.bias @ second.matrix + second.bias)

    def __call__(self, sums: Floats) -> Floats:
        """As a link, whose outputs are the first axis."""
        mapped = self.matrix.T.dot(sums.reshape(len(sums), -1))
        mapped += self.bias[:, None]
        return mapped.reshape(len(mapped), *sums.shape[1:])

    def of_totals(self, totals: Floats, weight: float) -> Floats:
        """The link's totals over rows of this total `weight`, from those of its inputs."""
        return Affine(self.matrix, weight * self.bias)(totals)


@dataclass(frozen=True, eq=False)
class Feed:
    """Rows as some steps leave them: an array, a sparse matrix or a frame."""

    before: Feed | None  # None stands for the user's rows
    transform: Callable[[Any], Any] | None  # None where the rows stay as they are, or for `terms`
    source: Ints  # (inputs,) the user's column that each input is made from, or MIXED
    mixed: frozenset[int] = frozenset()  # the columns that the mixed inputs may be made from
    is_sparse: bool = False
    terms: Affine | None = None  # the steps as a linear map, if they are one

    @classmethod
    def of_rows(cls, n_columns: int, is_sparse: bool = False) -> Feed:
        """The user's rows as they are."""
        return cls(None, None, np.arange(n_columns), is_sparse=is_sparse)

    @cached_property
    def by_column(self) -> dict[int, Ints]:
        """The inputs that are made from each column alone, and from MIXED."""
        order = np.argsort(self.source, kind="stable")
        columns, firsts = np.unique(self.source[order], return_index=True)
        return dict(zip(columns.tolist(), np.split(order, firsts[1:]), strict=True))

    def reads(self, group: Sequence[int]) -> list[int]:
        """The columns of a group that reach any input."""
        return [j for j in group if j in self.by_column or j in self.mixed]

    def inputs(self, group: Sequence[int]) -> Ints | None:
        """Those that move with a group; None if some input is only partly made from it."""
        if self.mixed.intersection(group):
            if not self.mixed.issubset(group):
                return None
            group = [*group, MIXED]
        parts = [self.by_column[j] for j in dict.fromkeys(group) if j in self.by_column]
        return np.concatenate(parts) if parts else self.source[:0]

    @property
    def is_opaque(self) -> bool:
        """Whether its steps mix columns in a way that only calling them tells."""
        return bool(self.mixed) and self.terms is None

    def project(self, terms: Affine, transform: Callable[[Any], Any] | None = None) -> Feed:
        """The sums of `terms` as inputs. `transform` is the step that they describe, if any."""
        if self.terms is not None and self.before is not None:
            both = self.transform and transform and compose(self.transform, transform)
            return self.before.project(self.terms.then(terms), both)
        columns = self.mixed.union(self.by_column) - {MIXED}
        return Feed(self, transform, np.full(len(terms.bias), MIXED), columns, terms=terms)


@dataclass(frozen=True, eq=False)
class Linear:
    feed: Feed
    terms: Affine

    @property
    def width(self) -> int:
        return len(self.terms.bias)


@dataclass(frozen=True, eq=False)
class Units:
    """A hidden layer or a kernel machine: sums of `terms`, each activated, and then `output`."""

    feed: Feed
    terms: Affine
    activation: Activation
    output: Affine

    @property
    def width(self) -> int:
        return len(self.output.bias)


@dataclass(frozen=True, eq=False)
class Tables:
    """A bias plus entries of tables, each indexed by one input or two."""

    feed: Feed
    tables: Sequence[tuple[tuple[int, ...], Floats]]  # the inputs, and (width, *their codes)
    bias: Floats

    @property
    def width(self) -> int:
        return len(self.bias)


@dataclass(frozen=True, eq=False)
class TreeSum:
    """Trees, with the predictor that they were read from. Both take the feed's rows."""

    feed: Feed
    model: TreeModel
    predictor: Predictor

    @property
    def width(self) -> int:
        return self.model.width


@dataclass(frozen=True, eq=False)
class Statistics:
    """Symmetric trees over the feed's inputs, and over values looked up by several of those."""

    feed: Feed
    lookups: Lookups
    levels: LevelTrees
    unit: float  # what 1 is worth in the levels' values
    forest: TreeSum  # the same trees, for the methods that are defined on them

    @property
    def width(self) -> int:
        return self.forest.width


@dataclass(frozen=True, eq=False)
class Called:
    """A function of the feed's rows."""

    feed: Feed
    ask: Ask
    width: int


@dataclass(frozen=True, eq=False)
class Joined:
    """Several heads' sums, side by side."""

    heads: Sequence[Head]

    @property
    def width(self) -> int:
        return sum(head.width for head in self.heads)


@dataclass(frozen=True, eq=False)
class Linked:
    """A head's sums through a link."""

    head: Head
    link: Callable[[Floats], Floats]
    width: int


Head = Linear | Units | Tables | TreeSum | Statistics | Called | Joined | Linked


@dataclass(frozen=True, eq=False)
class Chain:
    """A head, and a link from its sums to each scale, as a `TreeModel` has."""

    head: Head
    links: Mapping[str, Link]

    @property
    def width(self) -> int:
        return self.head.width

    def on(self, scale: str, width: int) -> Head:
        link = self.links[scale]
        return self.head if link is None else Linked(self.head, link, width)


def linear_head(feed: Feed, terms: Affine) -> Linear:
    """A linear head, which absorbs a projection that comes just before it."""
    if feed.terms is not None and feed.before is not None:
        terms, feed = feed.terms.then(terms), feed.before
    return Linear(feed, terms)
