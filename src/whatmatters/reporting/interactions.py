"""The pairs that act together, each shown where its features differ most."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.curves import Axis, Surface
from whatmatters.diagnostics.evidence import WEAK, nouns, pairs
from whatmatters.effects.contrasts import Contrast, chosen_margin, typical
from whatmatters.effects.grids import conditional
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.effects.question import using
from whatmatters.plots.layout import Line, Panel, Ruler
from whatmatters.reporting.charts import figures_of
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.traces import Traces, as_given, effect_source
from whatmatters.reporting.words import amounts, labels, predicted, short_texts
from whatmatters.source import Source
from whatmatters.text import printable

_LISTED, _MAPS = 6, 2  # pairs that are listed; pairs that get a chart and a table
_ROWS, _REPLICATE_ROWS = 1000, 300
_DOWN, _ACROSS = 10, 4  # rows and columns of a pair's table


def interaction_sections(
    source: Source, traces: Traces, asked: list[list[str]]
) -> list[Section | None]:
    """The strongest pairs. The first two, and any asked for, get a chart, table and sentence."""
    own = [_pair(source, traces, *pair) for pair in asked if traces.of.keys() >= {*pair}]
    if (table := pairs(source)).empty:
        return [*own]
    strong = table[table["share"] >= WEAK].head(_LISTED)
    bars = Ruler(0, max(table["share"].max(), 0.1))
    view = {
        "nouns": nouns(source),
        "scales": (strong if len(strong) else table)["scale"].unique().tolist(),
        "among": len({*table["feature"], *table["other"]}),
        "pairs": [{**row, "at": bars.at(row["share"])} for row in strong.to_dict("records")],
    }
    drawn = [pair for pair in strong[["feature", "other"]].values if _meet(source, traces, pair)]
    maps = [
        _pair(source, traces, *pair) for pair in drawn[:_MAPS] if {*pair} not in map(set, asked)
    ]
    maps = maps[:1] + [section for section in maps[1:] if section.view["sentence"]]
    return [
        Section("Interactions", "interactions.html", view, strong if len(strong) else None),
        *own,
        *maps,
    ]


def _meet(source: Source, traces: Traces, pair: Any) -> bool:
    """Whether both have curves, and some trial uses both."""
    sometimes = conditional(source) & set(map(source.features.index, pair))
    is_used = not sometimes or using(source.data.in_memory(), sometimes).weights.any()
    return traces.of.keys() >= {*pair} and bool(is_used)


def _pair(source: Source, traces: Traces, *names: str) -> Section:
    axes = [traces.of[name].curve.axis for name in names]
    down, across = sorted(axes, key=lambda axis: (axis.kind == "level", -min(len(axis), 13)))
    if across.kind != "level" and len(across) > _ACROSS:
        common = typical(across)
        spots = np.linspace(0, len(common) - 1, _ACROSS - 1).round().astype(int)
        across = across.at(np.union1d(common[spots], np.flatnonzero(across.missing)))
    grid = {axis.name: axis.values for axis in (down, across)}

    def surface(rows: Source, engine: Any = None) -> Surface:
        result = joint_dependence(as_given(rows, engine), *grid, grid=grid)
        return result.surfaces[down.name, across.name]

    rows = effect_source(source).sampled(source.engine.affordable_rows(_ROWS))
    whole = surface(rows)
    k = int(np.abs(_interaction(whole.effect)).sum(axis=(1, 2)).argmax())
    unlike = np.abs(_interaction(whole.effect[k])).sum(axis=0) * np.sqrt(whole.other.n_rows)
    kept = np.sort(np.argsort(-unlike, kind="stable")[:_ACROSS])
    effect, held = whole.effect[k][:, kept], _near(down, whole.n_rows[:, kept]) > 0

    usual = np.isin(range(len(down)), typical(down)) | down.missing
    corners, rivals = _sharpest(effect, held & usual[:, None])
    margins = [0.0] * 3
    if corners is not None and (replicates := source.replicates) is not None:
        few = rows.sampled(_REPLICATE_ROWS)
        engines = source.engine, *replicates.engines
        own, *others = (surface(few, engine).effect[k][:, kept] for engine in engines)
        moves = (np.array(others) - own) * replicates.factor / len(others) ** 0.5
        n_pairs = len(kept) * (len(kept) - 1) // 2
        of_changes = np.array([_changes(move, corners) for move in moves]).T
        margins = [
            chosen_margin(move, way * rivals, n_pairs)
            for move, way in zip(of_changes, (1, -1, 1), strict=True)
        ]
        # Fisher's rule: once the whole interaction stands out, a difference needs no allowance.
        if np.linalg.norm(_interaction(effect)) > np.linalg.norm(_interaction(moves)):
            margins[2] = float(np.linalg.norm(of_changes[2]))

    across, output = across.at(kept), traces.outputs[k]
    columns, as_percent = labels(across), source.is_classifier
    lines = [Line(label, j, effect[:, j], made_up=~held[:, j]) for j, label in enumerate(columns)]
    panel = Panel(down, lines, traces.of[down.name].panel.keys)
    points = _outline(down, effect, [] if corners is None else corners[0].tolist())
    texts = short_texts(effect[points], as_percent)
    depths = Ruler.around(effect).at(effect[points])
    cells = [
        [label, *(Cell(str(t), d, faint=not h) for t, d, h in zip(*row, strict=True))]
        for label, *row in zip(labels(down, points), texts, depths, held[points], strict=True)
    ]
    what = predicted(source, output)
    view = {
        "names": list(grid),
        "sentence": _sentence(down, across, effect, corners, margins, what, as_percent),
        "figure": figures_of([panel], as_percent)[0] | {"legend_name": across.name},
        "columns": [down.name, *columns],
        "rows": cells,
        "what": what,
        "has_gaps": not held.all(),
    }
    table = pd.DataFrame(panel.table("other_value")).drop(columns="n_rows")
    table["other_value"] = np.repeat(np.asarray(across.values.astype(object)), len(down))
    table.insert(2, "other", across.name)
    return Section("", "pair.html", view, table.assign(output=output), "-by-".join(grid))


def _interaction(effect: Floats) -> Floats:
    """A two-way table less its row and column main effects."""
    effect = effect - effect.mean(axis=-1, keepdims=True)
    return effect - effect.mean(axis=-2, keepdims=True)


def _near(axis: Axis, counts: Ints) -> Ints:
    """How many rows lie in each cell or, on a grid of quantiles, within two points of it."""
    if axis.spread is None:
        return counts
    close = np.abs(np.subtract.outer(*[np.arange(len(axis))] * 2)) <= 2
    return (close & np.equal.outer(axis.missing, axis.missing)) @ counts


def _sharpest(effect: Floats, usable: Any) -> tuple[Ints | None, Floats]:
    """Two columns, and the two rows in which the change between them differs most.

    Also that change in every usable row, with the sign that makes the first row's the largest.
    """
    best, corners, rivals = np.ptp(effect) / 1000, None, np.empty(0)  # beyond any rounding
    for a, b in combinations(range(effect.shape[1]), 2):
        points = np.flatnonzero(usable[:, a] & usable[:, b])
        change = effect[points, b] - effect[points, a]
        if len(points) > 1 and np.ptp(change) > best:
            best, rivals = np.ptp(change), change * (1 if change.max() > -change.min() else -1)
            corners = np.array([points[[_amid_top(rivals), _amid_top(-rivals)]], [a, b]])
    return corners, rivals


def _amid_top(values: Floats) -> int:
    """The middle of the values near the maximum, since a plateau's edge is the least certain."""
    top = np.flatnonzero(values >= values.max() - np.ptp(values) / 20)
    return int(top[len(top) // 2])


def _changes(effect: Floats, corners: Ints) -> Floats:
    """From one column to the other in each of the two rows, and the difference of those."""
    first, second = np.diff(effect[np.ix_(*corners)])[:, 0]
    return np.array([first, second, first - second])


def _outline(axis: Axis, effect: Floats, wanted: list[int]) -> Ints:
    """A few points that keep the lines' shape: the worst interpolated is added, in turn."""
    if axis.kind == "level" or len(axis) <= _DOWN:
        return np.arange(len(axis))
    along = np.flatnonzero(~axis.missing)
    chosen = {along[0], along[-1], *np.intersect1d(wanted, along).astype(int)}
    while len(chosen) < _DOWN:
        known = sorted(chosen)
        off = sum(np.abs(y - np.interp(along, known, y[known])) for y in effect[along].T)
        chosen.add(np.where(np.isin(along, known), -1, np.nan_to_num(off)).argmax())
    return np.union1d(list(chosen), np.flatnonzero(axis.missing))


def _sentence(
    down: Axis,
    across: Axis,
    effect: Floats,
    corners: Ints | None,
    margins: list[float],
    what: str,
    as_percent: bool,
) -> str:
    """Empty unless the two changes clearly differ, and one of them is clear itself."""
    if corners is None:
        return ""
    changes = _changes(effect, corners)
    is_clear = np.abs(changes) > margins
    if not (is_clear[2] and is_clear[:2].any()):
        return ""
    places = labels(down, corners[0])
    start, to = labels(across, corners[1])
    unit, said = " points" * as_percent, []
    for change, margin, place in zip(changes, margins, places, strict=False):
        size = abs(change)
        ends = Contrast(0, 0, 0, change, margin).ends(as_percent)
        value, low, high = amounts([size, *ends], abs(changes[2]), margin, as_percent)
        span = f" ({low} to {high})" * (low != high)
        how = f"{value}{unit} {'higher' if change > 0 else 'lower'}{span}"
        clear = size > margin and value != "0"
        where = f"where {printable(down.name, 40)} is {place}"
        said.append(f"{how if clear else 'not clearly different'} {where}")
    cause = f"{printable(across.name, 40)} is {to} rather than {start}"
    return f"If {cause}, the {what} is {said[0]}, but {said[1]}."
