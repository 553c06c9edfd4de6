"""Friedman and Popescu's (2008) H statistics."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, whole_number
from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.columns import as_codes, as_numbers, kind_of
from whatmatters.data.sample import Sample
from whatmatters.effects.question import OutputScale, ScaleName, make_scale
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.engines.threads import spans
from whatmatters.results.effects import Interactions
from whatmatters.source import Source

_MAX_FEATURES = 300
_CHUNK_CELLS = 1 << 23  # outputs x pairs x rows at once
_KNOTS = 16
_ROUNDING = 1e-13  # of the largest prediction


def interactions(
    source: Source,
    *,
    features: Features = None,
    scale: ScaleName = "raw",
    max_rows: int | None = None,
) -> Interactions:
    """How far the model is from a sum of separate effects, for each pair and each feature.

    With F the model and F_j, F_jk its partial dependences, all centred and taken at the rows::

        pair:     h2 = mean (F_jk - F_j - F_k)² / mean F_jk²
        overall:  h2 = mean (F - F_j - F_rest)² / mean F²

    `strength` is the root of the numerator, in the prediction's units. Rank by it, since two weak
    features can have a high h2. With strongly correlated features, h2 can pass 1.

    Parameters
    ----------
    features : list of str, optional
        By default all of them, or of more than 300, the 300 with the largest effects.
    scale : {"raw", "response", "logit"}
        Raw by default, since a sigmoid makes an additive model look interactive.
    max_rows : int, optional
        Random rows to use. Every row is also a point, so by default as many as take seconds: up
        to 100,000 on a sum of trees, and otherwise up to 1,000.

    Returns
    -------
    Interactions
        With the columns feature, other, output, h2 and strength, strongest first, and `overall`.
        `n_rows` says how many rows were used.
    """
    engine, whole = source.engine, source.data
    columns, chosen = source.select(features), make_scale(source, scale)
    if features is not None and len(columns) > _MAX_FEATURES * 10:
        raise ValueError(f"features may name up to {_MAX_FEATURES * 10:,}. Name fewer.")
    n_kept = min(len(columns), _MAX_FEATURES) if features is None else len(columns)
    if max_rows is None:
        max_rows = engine.pair_rows(n_kept, chosen.source, chosen.transform)
    sample = whole.draw(whole_number(max_rows, "max_rows", 2), source.seed)
    notes = list(chosen.notes)
    if len(sample) < len(whole):
        notes.append(f"Computed on a random sample of {len(sample):,} of the {len(whole):,} rows.")

    dependence = _Decomposition(engine, sample, chosen)
    single = dependence.on_columns(columns)
    if n_kept < len(columns):
        notes.append(f"Only the {n_kept} of {len(columns):,} features with the largest effects.")
        kept = np.sort(np.argsort(-dependence.power(single).sum(axis=0), kind="stable")[:n_kept])
        columns, single = [columns[g] for g in kept], single[:, kept]
    overall = dependence.h(dependence.model, single + dependence.on_rest(columns))

    pairs = np.array(list(combinations(range(n_kept), 2)), np.intp).reshape(-1, 2)

    def of_pairs(some: slice) -> Floats:
        first, second = pairs[some].T
        asked = [(columns[a], columns[b]) for a, b in zip(first, second, strict=True)]
        return dependence.h(dependence.on_pairs(asked), single[:, first] + single[:, second])

    runs = spans(len(pairs), _CHUNK_CELLS // single[:, 0].size)
    pairwise = np.concatenate([overall[..., :0], *engine.in_pieces(of_pairs, runs)], axis=2)

    names = np.array(source.features, object)[columns]
    return Interactions(
        table=_ranked(pairwise, chosen, feature=names[pairs[:, 0]], other=names[pairs[:, 1]]),
        overall=_ranked(overall, chosen, feature=names),
        scale=scale,
        unit=chosen.unit,
        n_rows=len(sample),
        fit=source.fit,
        notes=tuple(notes),
    )


def unadded_shares(
    source: Source, sample: Sample, pairs: Sequence[tuple[int, int]], scale: OutputScale
) -> tuple[Ints, Floats, Floats]:
    """Each pair's strongest output, and two shares of the prediction's variance there.

    The first is H's numerator. The second is what is left of it once a curve in each feature alone
    has been fitted to it on these rows.
    """
    dependence, columns = _Decomposition(source.engine, sample, scale), sorted({*np.ravel(pairs)})
    single = dict(zip(columns, dependence.on_columns(columns).swapaxes(0, 1), strict=True))
    terms = dependence.on_pairs(pairs) - np.stack([single[j] + single[k] for j, k in pairs], 1)
    # Classes share a scale, so a rare one's wobble is set against the liveliest.
    spread = dependence.power(dependence.model)
    spread = np.maximum(spread, spread.max() * source.is_classifier)
    spread = np.where(spread > 0, spread, np.inf)
    shares = dependence.power(terms) / spread
    outputs, root, left = shares.argmax(axis=0), np.sqrt(dependence.share), []
    bases = {j: _basis(sample.column(j)) for j in columns}
    for p, (output, pair) in enumerate(zip(outputs, pairs, strict=True)):
        unit = spread[output, 0] ** 0.5
        curves = [single[j][output] / unit for j in pair]
        basis = np.column_stack([*(bases[j] for j in pair), *curves]) * root[:, None]
        term = terms[output, p] / unit * root
        finite = np.isfinite(basis).all() and np.isfinite(term).all()
        left.append(np.sum((term - basis @ np.linalg.lstsq(basis, term)[0]) ** 2) if finite else 0)
    return outputs, np.nan_to_num(shares.max(axis=0)), np.array(left)


def _basis(column: pd.Series) -> Floats:
    """Columns that span the simple curves of a feature: broken lines, or a term for each level."""
    size = int(np.clip(len(column) // 20, 2, _KNOTS))
    values = as_numbers(column)
    if kind_of(column) == "level" or not (known := np.isfinite(values)).any():
        codes = as_codes(column)[0] + 1
        common = np.argsort(-np.bincount(codes), kind="stable")[:size]
        return np.column_stack([np.equal.outer(codes, common), np.ones(len(codes))])
    knots = np.unique(np.quantile(values[known], np.linspace(0, 1, size), method="nearest"))
    tents = [np.where(known, np.interp(values, knots, tent), 0) for tent in np.eye(len(knots))]
    return np.column_stack([*tents, ~known])


class _Decomposition:
    """Centred partial dependences at the rows' own values, each (outputs, sets, rows)."""

    def __init__(self, engine: Engine, sample: Sample, scale: OutputScale) -> None:
        self.engine, self.scale = engine, scale
        table = sample.table
        self.request = TotalsRequest(table, sample.weight, table, scale.source, scale.transform)
        self.total = sample.weights.sum()
        self.share = sample.weights / self.total
        predictions = scale.convert(engine.predict(sample.table, scale.source))
        self.noise = (_ROUNDING * np.abs(predictions).max(axis=1, keepdims=True)) ** 2
        self.model = self._centered(predictions[:, None] * self.total)

    def _centered(self, totals: Floats) -> Floats:
        means = self.scale.finish(totals / self.total)
        return means - (means @ self.share)[..., None]

    def on_columns(self, columns: Sequence[int]) -> Floats:
        return self._centered(self.engine.totals(self.request.of([[j] for j in columns])))

    def on_rest(self, columns: Sequence[int]) -> Floats:
        return self._centered(
            self.engine.totals(self.request.of([[j] for j in columns], rest=True))
        )

    def on_pairs(self, pairs: Sequence[tuple[int, int]]) -> Floats:
        at = np.tile(np.arange(len(self.share)), (2, 1))
        return self._centered(self.engine.totals(self.request.of_pairs(pairs, at)))

    def power(self, values: Floats) -> Floats:
        """The mean square, which is 0 where it is only rounding: h2 would be noise over noise."""
        power = np.square(values) @ self.share
        return np.where(power <= self.noise, 0, power)

    def h(self, joint: Floats, parts: Floats) -> Floats:
        """h2 and strength, (2, outputs, sets)."""
        above, below = self.power(joint - parts), self.power(joint)
        return np.array([above / np.where(below > 0, below, np.inf), np.sqrt(above)])


def _ranked(h: Floats, scale: OutputScale, **names: Array) -> pd.DataFrame:
    order = np.argsort(-h[1], axis=None, kind="stable")
    output, which = np.unravel_index(order, h[1].shape)
    columns: dict[str, Any] = {key: labels[which] for key, labels in names.items()}
    columns["output"] = pd.Index(scale.outputs).take(output)
    return pd.DataFrame({**columns, "h2": h[0, output, which], "strength": h[1, output, which]})
