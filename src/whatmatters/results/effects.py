"""Curves, surfaces and signed effects. Curves are arrays, whose long tables are made on demand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, as_list, find, select
from whatmatters.arrays import Ints
from whatmatters.data.curves import Axis, Curve, Surface, band
from whatmatters.errors import Unavailable
from whatmatters.plots.rankings import plot_anova, plot_interactions
from whatmatters.results.base import Lazy, Ranking, Result

COLUMNS = ["term", "effect", "low", "high", "df", "p_value", "aliases", "from_level", "to_level"]
COLUMNS += ["sum_sq", "f_value"]
BLOCKS, LACK_OF_FIT = "blocks", "lack of fit"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OnScale(Result):
    table: Any = field(init=False, default=property(lambda self: self._table()))
    scale: str
    unit: str
    outputs: tuple[Any, ...]

    def _table(self) -> pd.DataFrame:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The result as a pandas table of its own."""
        return self._table()

    def _positions(self, output: Any) -> list[int]:
        """Where one output or several are; None means all."""
        if output is None:
            return list(range(len(self.outputs)))
        names = list(map(str, self.outputs))
        return [find(one, names, "output") for one in as_list(output)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects(_OnScale):
    """A curve for each feature. ``result["age"]`` is the same result for one of them."""

    method: str
    curves: dict[str, Curve]
    by: str | None = None
    subgroups: tuple[Any, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)  # at which a band stops

    @property
    def title(self) -> str:
        by = "" if self.by is None else f" by {self.by}"
        return f"{self.method}{by} on the {self.scale} scale"

    def __iter__(self) -> Iterator[str]:
        return iter(self.curves)

    def __getitem__(self, features: Features) -> Effects:
        curves = list(self.curves.items())
        return replace(self, curves=dict(curves[j] for j in select(features, list(self))))

    def _table(self) -> pd.DataFrame:
        curves = self.curves.values()
        shape = (len(curves), max(1, len(self.subgroups)), len(self.outputs))
        # Each feature has one run of its points for each subgroup and output.
        runs = np.repeat([len(curve.axis) for curve in curves], shape[1] * shape[2])
        feature, subgroup, output = np.indices(shape).reshape(3, -1).repeat(runs, axis=1)
        columns = {
            "feature": _labels(self.curves).take(feature),
            "value": _mesh([(curve.axis, shape[1] * shape[2], 1) for curve in curves]),
            "output": _labels(self.outputs).take(output),
            "effect": np.concatenate([curve.effect.ravel() for curve in curves]),
            "n_rows": np.concatenate([c.n_rows.repeat(shape[2], axis=0).ravel() for c in curves]),
        }
        if margins := [curve.margin.ravel() for curve in curves if curve.margin is not None]:
            ends = band(columns["effect"], np.concatenate(margins), self.bounds)
            columns["low"], columns["high"] = ends
        if self.by is not None:
            columns["by"] = _labels(self.subgroups).take(subgroup)
        return _frame(columns)

    def plot(
        self,
        ax: Any = None,
        *,
        output: Any = None,
        against: Effects | None = None,
        sharey: bool = True,
    ) -> Any:
        """Draw each curve over the data's density, one panel a feature and one colour a class.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each panel, optional
        output : label or list of labels, optional
            The classes or targets to draw.
        against : Effects, optional
            A second result to draw dashed, such as the conditional expectation.
        sharey : bool, default True
            False gives each panel its own vertical range, which shows a small effect's shape.

        Returns
        -------
        The axes, or an array of them if there are several panels.
        """
        from whatmatters.plots.curves import Layer, plot_curves

        results = [self] if against is None else [self, against[list(self.curves)]]
        if len({(r.scale, r.outputs, r.by) for r in results}) > 1:
            raise ValueError("against must be a result with the same scale, outputs and by.")
        layers = [Layer(result.method, result.curves, result.bounds) for result in results]
        outputs = {k: self.outputs[k] for k in self._positions(output)}
        return plot_curves(ax, layers, outputs, self.unit, self.by, self.subgroups, sharey)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IndividualEffects(Effects):
    """A curve for each row and feature: ``curves[name].lines`` is (outputs, rows, points)."""

    rows: Ints | None = None  # the positions in X, unless no row was left out
    given_labels: pd.Index | None = None

    def to_frame(self, *, labels: bool = False) -> pd.DataFrame:
        """A line for each feature, output, row and point.

        `row` is the position in X or, given `labels`, the label in X's index.
        """
        lines = [curve.lines for curve in self.curves.values() if curve.lines is not None]
        n_outputs, n_rows, _ = lines[0].shape
        sizes = np.array([own.shape[2] for own in lines])
        runs = np.repeat(sizes, n_outputs)
        rows = np.arange(n_rows) if self.rows is None else self.rows
        columns = {
            "feature": _runs(self.curves, np.arange(len(lines)), sizes * n_outputs * n_rows),
            "row": np.tile(rows, len(runs)).repeat(runs.repeat(n_rows)),
            "value": _mesh([(c.axis, n_outputs * n_rows, 1) for c in self.curves.values()]),
            "output": _runs(self.outputs, np.arange(len(runs)) % n_outputs, runs * n_rows),
            "effect": np.concatenate([own.ravel() for own in lines]),
        }
        if labels and self.given_labels is not None:
            codes, distinct = self.given_labels.to_flat_index().factorize()
            columns["row"] = pd.Categorical.from_codes(codes[columns["row"]], distinct)
        return _frame(columns)

    def _footnotes(self) -> list[str]:
        each = "to_frame() has each row's curve by position, and to_frame(labels=True) by label."
        return [f"These are the first of the means; {each}", *self.notes]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointEffects(_OnScale):
    """A surface for each pair. ``result["a", "b"]`` is the same result for one of them."""

    surfaces: dict[tuple[str, str], Surface]
    named: bool  # one pair that the caller named, whose table need not repeat the names

    @property
    def title(self) -> str:
        pair = " and ".join(next(iter(self.surfaces))) if self.named else "pairs"
        return f"Joint dependence of {pair} on the {self.scale} scale"

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self.surfaces)

    def __contains__(self, item: object) -> bool:
        return any(item in (pair, pair[::-1], *pair) for pair in self)

    def __getitem__(self, pair: tuple[str, str]) -> JointEffects:
        if pair in self.surfaces:
            surface = self.surfaces[pair]
        elif turned := self.surfaces.get(pair[::-1]):
            surface = Surface(turned.other, turned.axis, turned.effect.mT, turned.n_rows.T)
        else:
            raise ValueError(f"There is no pair {pair!r} in this result. Give two of its features.")
        return replace(self, surfaces={pair: surface}, named=True)

    def _table(self) -> pd.DataFrame:
        surfaces, n_outputs = list(self.surfaces.values()), len(self.outputs)
        cells = np.array([surface.n_rows.size for surface in surfaces])
        each = np.arange(len(surfaces))
        columns = {}
        if not self.named:
            columns["feature"] = _runs([s.axis.name for s in surfaces], each, cells * n_outputs)
            columns["other"] = _runs([s.other.name for s in surfaces], each, cells * n_outputs)
        output = np.tile(np.arange(n_outputs), len(surfaces))
        columns |= {
            "value": _mesh([(s.axis, n_outputs, len(s.other)) for s in surfaces]),
            "other_value": _mesh([(s.other, n_outputs * len(s.axis), 1) for s in surfaces]),
            "output": _runs(self.outputs, output, cells.repeat(n_outputs)),
            "effect": np.concatenate([s.effect.ravel() for s in surfaces]),
            "n_rows": np.concatenate([s.n_rows.ravel() for s in surfaces for _ in self.outputs]),
        }
        return _frame(columns)

    def plot(self, ax: Any = None, *, output: Any = None) -> Any:
        """Draw a heat map that fades where there are no rows, one panel a pair and class.

        `ax` and `output` are as in `Effects.plot`.
        """
        from whatmatters.plots.curves import plot_surfaces

        outputs = {k: self.outputs[k] for k in self._positions(output)}
        return plot_surfaces(ax, list(self.surfaces.values()), outputs, self.unit)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interactions(Ranking):
    """Friedman's H for each pair, strongest first.

    Attributes
    ----------
    overall : each feature with all the others: feature, output, h2 and strength.
    n_rows : how many rows were used.
    """

    overall: pd.DataFrame
    scale: str
    unit: str
    n_rows: int

    @property
    def title(self) -> str:
        return f"Interactions (Friedman's H) on the {self.scale} scale"

    def plot(self, ax: Any = None, *, top: int = 12) -> Any:
        """Draw the strength of the `top` pairs as bars, each with its H²."""
        return plot_interactions(self.table, self.unit, top, ax)


def _frame(columns: dict[str, Any]) -> pd.DataFrame:
    # Told that a column holds objects, pandas neither scans it nor changes its values.
    kept = {
        name: pd.Series(column, dtype=object, copy=False) if column.dtype == object else column
        for name, column in columns.items()
    }
    return pd.DataFrame(kept, copy=False)


def _labels(labels: Any) -> pd.Index:
    return pd.Index(list(labels), tupleize_cols=False)


def _runs(labels: Any, which: Ints, lengths: Ints) -> pd.Categorical:
    """Runs of labels as a categorical column, which costs a byte or two a line."""
    short = pd.Categorical.from_codes(*_labels(labels).factorize())
    return pd.Categorical.from_codes(
        short.codes[which].repeat(lengths), dtype=short.dtype, validate=False
    )


def _values(axes: Sequence[Axis]) -> Any:
    """The axes' values end to end: in their own type if they share one, else as objects."""
    arrays = [axis.values for axis in axes]
    if len(arrays) == 1:
        return arrays[0]
    kinds = {a.dtype.kind if isinstance(a, np.ndarray) else None for a in arrays}
    if kinds in ({"f"}, {"i"}, {"u"}, {"b"}):
        return np.concatenate(arrays)
    return np.concatenate([np.asarray(array.astype(object)) for array in arrays])


def _mesh(parts: Sequence[tuple[Axis, int, int]]) -> Any:
    """For each (axis, times, each): its values `each` times in turn, all of that `times` over."""
    axes = list(dict.fromkeys(axis for axis, _, _ in parts))
    values = _values(axes)
    starts = dict(zip(axes, np.cumsum([0, *map(len, axes)]).tolist(), strict=False))
    plain = isinstance(values, np.ndarray)
    source = values if plain else np.arange(len(values))
    sizes = [len(axis) * times * each for axis, times, each in parts]
    long = np.empty(sum(sizes), source.dtype)
    for (axis, times, each), view in zip(parts, np.split(long, np.cumsum(sizes)), strict=False):
        view.reshape(times, -1, each)[:] = source[starts[axis] : starts[axis] + len(axis), None]
    return long if plain else values.take(long)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anova(Ranking):
    """Terms, the best established first; then the blocks and the lack of fit, where there are any.

    Attributes
    ----------
    target : the name of what the effects change.
    sigma : the standard deviation of one run's error.
    error_df : the degrees of freedom of that estimate.
    by_lenth : whether it comes from the smaller effects (Lenth's method), not from residuals.
    means : factor, level, mean, low, high and group. A mean is the model's, over the settings of
        the other factors. Levels that share no letter of `group` differ by Tukey's test.
    residuals : actual, fitted, residual and standardized, for each of the table's rows.
    """

    target: str
    sigma: float
    error_df: float
    by_lenth: bool
    means: Any = Lazy()  # noqa: RUF009
    residuals: Any = None

    @property
    def title(self) -> str:
        return f"Effects on {self.target}, from the low level to the high"

    def _named(self) -> pd.DataFrame:
        return self.table[["term"]]

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` effects as signed bars, with their intervals, and return the axes."""
        return plot_anova(self.table, self.target, top, ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Draw them against normal scores, the fit and the rows' order; return the three axes."""
        if self.residuals is None:
            raise Unavailable("This result was stored without residuals. Call anova() again.")
        from whatmatters.plots.curves import plot_residuals

        return plot_residuals(self.residuals, self.target, ax)
