"""Heat maps of two features' effect, which fade where the data do not go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from scipy.ndimage import gaussian_filter1d

from whatmatters.arrays import Floats, Ints
from whatmatters.data.curves import Surface
from whatmatters.plots.panels import Placement, panels, quantity, returned
from whatmatters.plots.style import plain_numbers

_FAINTEST = 0.15


def plot_surfaces(
    ax: Any, surfaces: Sequence[Surface], outputs: Mapping[int, Any], unit: str
) -> Any:
    """A panel for each pair and output."""
    cells = [(surface, k) for surface in surfaces for k in outputs]
    title = "Joint dependence, faded where there are no rows"
    drawn = panels(ax, [surface.effect[k] for surface, k in cells], title, (5.8, 4.4))
    for i, panel in drawn.items():
        surface, k = cells[i]
        bar = panel.figure.colorbar(_draw(panel, surface, k), ax=panel)
        plain_numbers(bar.ax.yaxis)
        bar.set_label(quantity(unit, [outputs[k]]))
        bar.outline.set_visible(False)
        bar.solids.set_rasterized(False)
    return returned(drawn)


def _draw(ax: Any, surface: Surface, k: int) -> ScalarMappable:
    across, up = Placement(surface.axis), Placement(surface.other)
    (columns, x), (rows, y) = _cells(across), _cells(up)
    # The index -1 is the blank strip before "missing".
    effect = np.pad(surface.effect[k], (0, 1), constant_values=np.nan)[np.ix_(columns, rows)]
    support = np.pad(_support(surface), (0, 1))[np.ix_(columns, rows)]
    known = np.ma.masked_invalid(effect.T)
    colors = ScalarMappable(Normalize(known.min(), known.max()), "viridis")
    painted = colors.to_rgba(known)
    painted[..., 3] *= _FAINTEST + (1 - _FAINTEST) * support.T
    ax.pcolormesh(x, y, painted)
    across.dress(ax, "x")
    up.dress(ax, "y")
    return colors


def _cells(placement: Placement) -> tuple[Ints, Floats]:
    """The point that each cell shows, and the cells' edges."""
    points, edges = placement.points[placement.seen], placement.edges()
    points = points if len(points) else np.array([-1])
    if len(placement.gap):
        points = np.concatenate([points, [-1], placement.gap])
        edges = np.append(
            edges, [placement.gap_at - placement.gap_pad, placement.gap_at + placement.gap_pad]
        )
    return points, placement.place(edges)


def _support(surface: Surface) -> Floats:
    """From 0 far from any row to 1 among them. The fewer the rows, the further each reaches."""
    filled = (surface.n_rows > 0).astype(float)
    reach = max(0.04, 0.8 / np.sqrt(1 + surface.n_rows.sum()))
    for side, axis in enumerate((surface.axis, surface.other)):
        if axis.kind != "level":
            lines, order = filled.swapaxes(0, side), np.argsort(axis.keys)[: (~axis.missing).sum()]
            lines[order] = gaussian_filter1d(lines[order], reach * len(axis), axis=0)
    return np.minimum(filled / (0.5 * filled.mean() or 1), 1)
