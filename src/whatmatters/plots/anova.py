"""Bars for signed effects."""

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, GREY, axes, label


def plot_anova(table: pd.DataFrame, target: str, top: int, ax: Any) -> Any:
    """One bar for each term that has a sign, the largest first."""
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    signed = table.dropna(subset="effect")
    shown = signed.head(top).sort_values("effect", key=abs, ascending=False, kind="stable")
    ax, at = axes(ax, (7.5, 1.5 + 0.3 * len(shown))), np.arange(len(shown))
    raises, lowers = (shown["low"] > 0).to_numpy(), (shown["high"] < 0).to_numpy()
    kinds = {"raises": raises, "lowers": lowers, "unclear": ~(raises | lowers)}
    for (kind, rows), color in zip(kinds.items(), (COLORS[0], COLORS[5], GREY), strict=True):
        if rows.any():
            ax.barh(at[rows], shown["effect"][rows], 0.7, color=color, label=kind)
    ax.hlines(at, shown["low"], shown["high"], color="black", linewidth=1.2, label="95% interval")
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(at, [label(_name(row), 48) for row in shown.itertuples()])
    hidden = f" (top {len(shown)} of {len(signed):,})" if len(shown) < len(signed) else ""
    ax.set(
        ylim=(len(shown) - 0.4, -0.6),
        xlabel=f"change in {label(target)}, from the low level to the high",
        title="Effects" + hidden,
    )
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _name(row: Any) -> str:
    """A sign means nothing without the order of two words, or without the terms that share it."""
    levels = f" ({row.from_level} → {row.to_level})" if isinstance(row.to_level, str) else ""
    return " = ".join([row.term + levels, *row.aliases[:1], *["…"] * (len(row.aliases) > 1)])
