"""The models' curves on one grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.curves import Axis, Curve
from whatmatters.effects.grids import Grid
from whatmatters.effects.partial_dependence import partial_dependence
from whatmatters.effects.question import ScaleName
from whatmatters.results.effects import Effects
from whatmatters.results.models import ModelEffects
from whatmatters.source import Source
from whatmatters.text import quoted


def overlaid(
    sources: Mapping[str, Source],
    names: Sequence[str],
    grid: Grid,
    scale: ScaleName,
    axes: Mapping[str, Axis] | None = None,
) -> ModelEffects:
    """Partial dependence, on `axes` or at the points of the first model that has each feature."""
    axes = dict(axes or {})
    results: dict[str, Effects] = {}
    for model, source in sources.items():
        source.check_unchanged()
        if own := [name for name in names if name in source.features]:
            results[model] = _on_grids(source, own, grid, axes, scale)
            axes = {name: curve.axis for name, curve in results[model].curves.items()} | axes
    (first, like), *_ = results.items()
    for model, result in results.items():
        if len(result.outputs) != len(like.outputs):
            raise ValueError(
                f"{quoted(first)} and {quoted(model)} have different outputs on the {scale} "
                'scale. Use scale="response".'
            )
    curves = {}
    for name in names:
        each = [results[model].curves.get(name) if model in results else None for model in sources]
        curves[name] = _stacked(axes[name], each, len(like.outputs))
    if all(np.isnan(curve.margin).all() for curve in curves.values() if curve.margin is not None):
        curves = {name: replace(curve, margin=None) for name, curve in curves.items()}
    facts: dict[str, Any] = {f.name: getattr(like, f.name) for f in fields(like) if f.init}
    notes = tuple(dict.fromkeys(note for result in results.values() for note in result.notes))
    facts |= {"curves": curves, "fit": None, "notes": notes}
    facts |= {"by": "model", "subgroups": tuple(sources)}
    return ModelEffects(**facts)


def _on_grids(
    source: Source, names: list[str], grid: Grid, axes: Mapping[str, Axis], scale: ScaleName
) -> Effects:
    if isinstance(grid, Mapping):
        grid = {name: values for name, values in grid.items() if name in names} or None
    shared = {n: axes[n].values for n in names if n in axes and axes[n].kind != "level"}
    if shared:
        with suppress(ValueError):  # its columns cannot hold those values, so its own are used
            given = dict(grid) if isinstance(grid, Mapping) else {}
            return partial_dependence(source, names, grid=shared | given, scale=scale)
    return partial_dependence(source, names, grid=grid, scale=scale)


def _stacked(axis: Axis, curves: Sequence[Curve | None], n_outputs: int) -> Curve:
    """With a subgroup for each model, which is NaN where that has no such feature or level."""
    effect, margin = np.full((2, len(curves), n_outputs, len(axis)), np.nan)
    n_rows = np.zeros((len(curves), len(axis)), int)
    for k, curve in enumerate(curves):
        if curve is not None:
            effect[k] = _moved(curve.effect[0], curve.axis, axis)
            n_rows[k] = np.nan_to_num(_moved(curve.n_rows, curve.axis, axis))[0]
            if curve.margin is not None:
                margin[k] = _moved(curve.margin[0], curve.axis, axis)
    return Curve(axis, effect, n_rows, margin=margin)


def _moved(values: Any, own: Axis, axis: Axis) -> Floats:
    """Values at a model's `own` points, read at those of `axis`."""
    place = {value: k for k, value in enumerate(own.values) if not own.missing[k]}
    at = np.array([place.get(value, -1) for value in axis.values])
    at[axis.missing] = own.missing.argmax() if own.missing.any() else -1
    moved = np.where(at < 0, np.nan, values[:, at])
    if own.kind == axis.kind != "level":
        known, between = np.flatnonzero(~own.missing), (at < 0) & ~axis.missing
        known = known[own.keys[known].argsort()]
        for row, line in zip(moved, values, strict=True):
            row[between] = np.interp(
                axis.keys[between], own.keys[known], line[known], np.nan, np.nan
            )
    return moved
