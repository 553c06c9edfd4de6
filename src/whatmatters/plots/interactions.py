"""The strongest interactions as bars."""

from __future__ import annotations

from typing import Any

import pandas as pd

from whatmatters.plots.style import COLORS, axes, label


def plot_interactions(ax: Any, table: pd.DataFrame, unit: str, top: int) -> Any:
    shown = table.head(top)
    ax = axes(ax, (6.4, 1.2 + 0.3 * max(1, len(shown))))
    several = table["output"].nunique() > 1
    names = [
        f"{label(row.feature, 22)} × {label(row.other, 22)}"
        + several * f" ({label(row.output, 16)})"
        for row in shown.itertuples()
    ]
    bars = ax.barh(range(len(shown)), shown["strength"], 0.65, color=COLORS[0])
    ax.bar_label(bars, [f"H² {h2:.2f}" for h2 in shown["h2"]], padding=4, fontsize="small")
    ax.set_yticks(range(len(shown)), names)
    ax.set_ylim(max(1, len(shown)) - 0.4, -0.6)
    ax.set_xlim(0, 1.2 * max([0, *shown["strength"]]) or 1)
    ax.set_xlabel(f"Strength of the interaction ({unit})")
    ax.tick_params(axis="y", length=0)
    return ax
