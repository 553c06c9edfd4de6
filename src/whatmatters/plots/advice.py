"""The next search space within the present one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.distribution import Distribution
from whatmatters.plots.style import COLORS, GREY, axes, label

_COLORS = {"narrow": COLORS[0], "widen": COLORS[1], "keep": COLORS[4], "freeze": GREY}


def plot_advice(
    summary: pd.DataFrame,
    searched: Mapping[str, Distribution],
    space: Mapping[str, Distribution],
    title: str,
    ax: Any,
) -> Any:
    """A track for each parameter, with the part to search next in its action's colour."""
    ax = axes(ax, (8, 1.1 + 0.32 * len(summary)))
    for k, row in enumerate(summary.itertuples()):
        whole, part = searched[row.parameter], space[row.parameter]
        ax.broken_barh(_spans(whole, whole), (k - 0.25, 0.5), color=GREY, alpha=0.2, linewidth=0)
        ax.broken_barh(_spans(whole, part), (k - 0.25, 0.5), color=_COLORS[row.action], linewidth=2)
        ax.text(1.03, k, label(f"{row.action}: {row.next}", 40), va="center", fontsize=9)
    ax.set_yticks(range(len(summary)), map(label, summary["parameter"]))
    ax.set_xticks([0, 1], ["low", "high"])
    ax.set(xlim=(-0.02, 1.75), ylim=(len(summary) - 0.4, -0.6))
    ax.set_title(label(title, 80), loc="left")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _spans(whole: Distribution, part: Distribution) -> list[tuple[float, float]]:
    """Starts and widths, where the whole range runs from 0 to 1."""
    if whole.choices is not None:
        width, kept = 1 / max(len(whole.choices), 1), set(map(repr, part.choices or ()))
        return [(k * width, 0.94 * width) for k, c in enumerate(whole.choices) if repr(c) in kept]
    low, high = whole.place(np.array([part.low, part.high]))
    return [(low, high - low)]
