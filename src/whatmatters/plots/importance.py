"""Bars for a ranking."""

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, GREY, axes, label, palette, plain_numbers

_VERDICTS = {
    "matters": COLORS[0],
    "provisional": COLORS[1],
    "harmful": COLORS[5],
    "unclear": GREY,
    "negligible": "#C9CCD1",
    "unused": "#C9CCD1",
}
_SIZES = ["importance", "low", "high", "train_importance"]
_RELATIVE = "relative importance (square root, largest{} at 100)"


def plot_importance(
    table: pd.DataFrame, title: str, unit: str, top: int, ax: Any, relative: bool = False
) -> Any:
    """One bar a feature, or one for each output and their average, with what else the table has."""
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    outputs = table["output"].nunique() if "output" in table else 0
    means = table.groupby("feature", sort=False)["importance"].mean()
    if outputs > 1:
        means = means.sort_values(ascending=False, kind="stable")
    if relative:
        largest, unit = (
            _largest(table, means, outputs),
            _RELATIVE.format(" average" * (outputs > 1)),
        )
        table = table.assign(**{c: _root(table[c], largest) for c in table.filter(_SIZES)})
        means = _root(means, largest)
    features, count = means.index, min(top, len(means))
    shown = table[table["feature"].isin(features[:top])]
    height = 1.5 + 0.3 * count + 0.06 * min(count * outputs * (outputs > 1), 120)
    ax, at = (
        axes(ax, (7, max(height, 0.8 + 0.19 * outputs))),
        features.get_indexer(shown["feature"]),
    )
    if outputs > 1:
        _by_output(ax, shown, at, means[:top])
    elif "verdict" in shown:
        _by_verdict(ax, shown, at)
    else:
        ax.barh(at, shown["importance"], 0.7, color=COLORS[0])
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(range(count), [label(feature) for feature in features[:top]])
    hidden = f" (top {count} of {len(features):,})" if count < len(features) else ""
    ax.set(ylim=(count - 0.4, -0.6), xlabel=label(unit, 80), title=title + hidden)
    plain_numbers(ax.xaxis)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _largest(table: pd.DataFrame, means: pd.Series, outputs: int) -> float:
    """The importance that stands at 100, even where its feature has been cut from the table."""
    if outputs <= 1 and "relative" in table and (first := table.iloc[0])["relative"] > 0:
        return float(first["importance"] * (100 / first["relative"]) ** 2)
    return float(means.max()) if means.max() > 0 else 1.0


def _root(sizes: pd.Series, largest: float) -> pd.Series:
    return 100 * np.sign(sizes) * np.sqrt(sizes.abs() / largest)


def _by_output(ax: Any, shown: pd.DataFrame, at: Any, means: pd.Series) -> None:
    codes, outputs = pd.factorize(shown["output"], sort=True)
    height = 0.8 / (len(outputs) + 1)
    ax.barh(np.arange(len(means)) - 0.4 + height / 2, means, height, color="black", label="average")
    for k, (output, color) in enumerate(zip(outputs, palette(len(outputs)), strict=True)):
        ax.barh(
            at[codes == k] - 0.4 + (k + 1.5) * height,
            shown["importance"][codes == k],
            height,
            color=color,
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
