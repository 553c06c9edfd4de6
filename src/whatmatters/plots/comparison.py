"""Measures side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, GREY, axes, label

_BAR = 0.55  # of a column; the rest is for the number


def plot_comparison(
    values: pd.DataFrame, relative: pd.DataFrame, titles: Sequence[str], ax: Any
) -> Any:
    """A table of bars on one axes, each bar with its value."""
    ax = axes(ax, (1.8 + 1.35 * len(titles), 1 + 0.32 * len(values)))
    rows = np.arange(len(values))
    for k, name in enumerate(values):
        bars = ax.barh(rows, _BAR * relative[name].clip(0), 0.65, left=k, color=COLORS[0])
        ax.bar_label(bars, [f"{value:.3g}" for value in values[name]], padding=3, fontsize=8)
        ax.axvline(k, color=GREY, linewidth=0.6)
    ax.set_yticks(rows, map(label, values.index))
    ax.set_xticks(np.arange(len(titles)), titles, ha="left", fontsize=9)
    ax.set(xlim=(-0.02, len(titles)), ylim=(len(values) - 0.4, -0.6))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Measures in the same unit share a scale", color=GREY, fontsize=9)
    return ax
