"""A ranking in each segment: a dot with its interval for each, under each feature."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import GREY, axes, label, palette, plain_numbers
from whatmatters.text import value_texts

_MAX_SEGMENTS, _MAX_DOTS = 12, 100
_MARKERS = "osD^v"


def plot_segments(
    table: pd.DataFrame, by: str, marked: Container[str], title: str, unit: str, top: int, ax: Any
) -> Any:
    """The `marked` features differ between the segments."""
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    features = table["feature"].unique()
    segments = table[: len(table) // len(features)]
    drawn = np.sort(np.argsort(-segments["n_rows"].to_numpy(), kind="stable")[:_MAX_SEGMENTS])
    count = min(top, len(features), _MAX_DOTS // len(drawn))
    ax = axes(ax, (7.5, max(1.6 + count * (0.2 + 0.1 * len(drawn)), 1.2 + 0.22 * len(drawn))))
    names = value_texts(segments["by"])
    for place, (k, color) in enumerate(zip(drawn, palette(len(drawn)), strict=True)):
        own = table[k :: len(segments)][:count]
        y = np.arange(count) + 0.7 * ((place + 0.5) / len(drawn) - 0.5)
        ax.hlines(y, own["low"], own["high"], color=color, linewidth=1.4)
        name = (
            f" {label(names[k], 24)} ({own['n_rows'].iloc[0]:,} rows)"  # a leading _ would hide it
        )
        ax.plot(
            own["importance"], y, _MARKERS[place % len(_MARKERS)], color=color, ms=4.5, label=name
        )
    for line in range(1, count, 2):
        ax.axhspan(line - 0.5, line + 0.5, color=GREY, alpha=0.08, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(
        range(count), [label(name) + " *" * (name in marked) for name in features[:count]]
    )
    hidden = f" (top {count} of {len(features):,})" if count < len(features) else ""
    key = "Lines are 95% intervals. " + (
        "* The segments differ beyond chance." if marked else "No difference is established."
    )
    ax.set(ylim=(count - 0.5, -0.5), xlabel=f"{label(unit, 80)}\n{key}", title=title + hidden)
    plain_numbers(ax.xaxis)
    few = f" ({len(drawn)} largest of {len(segments)})" * (len(drawn) < len(segments))
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    ax.legend(title=label(by, 24) + few, frameon=False, fontsize="small", **beside)
    return ax
