"""Bars for a ranking."""

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, GREY, axes, label

_VERDICTS = {
    "matters": COLORS[0],
    "harmful": COLORS[5],
    "unclear": GREY,
    "negligible": "#C9CCD1",
    "unused": "#C9CCD1",
}


def plot_importance(table: pd.DataFrame, title: str, unit: str, top: int, ax: Any) -> Any:
    """One bar a feature, or one for each of its outputs, with what else the table holds."""
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    features = pd.Index(table["feature"].unique())
    shown = table[table["feature"].isin(features[:top])]
    count = min(top, len(features))
    ax = axes(ax, (7, 1.5 + 0.3 * count + 0.05 * min(len(shown) - count, 120)))
    at = features.get_indexer(shown["feature"])
    if "output" in shown:
        _by_output(ax, shown, at)
    elif "verdict" in shown:
        _by_verdict(ax, shown, at)
    else:
        ax.barh(at, shown["importance"], 0.7, color=COLORS[0])
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(range(count), [label(feature) for feature in features[:top]])
    hidden = f" (top {count} of {len(features):,})" if count < len(features) else ""
    ax.set(ylim=(count - 0.4, -0.6), xlabel=label(unit, 80), title=title + hidden)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _by_output(ax: Any, shown: pd.DataFrame, at: Any) -> None:
    codes, outputs = pd.factorize(shown["output"], sort=True)
    height = 0.8 / len(outputs)
    for k, output in enumerate(outputs):
        ax.barh(
            at[codes == k] - 0.4 + (k + 0.5) * height,
            shown["importance"][codes == k],
            height,
            color=COLORS[k % len(COLORS)],
            alpha=0.55 ** (k // len(COLORS) % 4),
            label=f" {label(output)}",  # matplotlib hides a label that starts with _
        )


def _by_verdict(ax: Any, shown: pd.DataFrame, at: Any) -> None:
    for verdict, color in _VERDICTS.items():
        rows = (shown["verdict"] == verdict).to_numpy()
        if rows.any():
            ax.barh(at[rows], shown["importance"][rows], 0.7, color=color, label=verdict)
    low, high = (np.where(np.isfinite(shown[end]), shown[end], np.nan) for end in ("low", "high"))
    ax.hlines(at, low, high, color="black", linewidth=1.2, label="95% interval")
    if "train_importance" in shown:
        ax.plot(shown["train_importance"], at, "D", color=COLORS[1], ms=5, label="training rows")
