"""Charts of variance shares and of the cross-checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, axes, label


def plot_shares(table: pd.DataFrame, title: str, ax: Any, top: int) -> Any:
    if "other" in table:
        measures = {"share": "together, beyond their main effects"}
    else:
        measures = {"main": "alone (main)", "total": "with its interactions (total)"}
    ax = plot_bars(table, measures, title, ax, top)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.set_xlim(0, max(0.05, ax.get_xlim()[1]))
    return ax


def plot_bars(
    table: pd.DataFrame, measures: Mapping[str, str], title: str, ax: Any, top: int
) -> Any:
    """A bar for each measure that has values, with its interval if it has one."""
    shown = table.head(top)
    measures = {key: words for key, words in measures.items() if shown[key].notna().any()}
    ax = axes(ax, (7, 1.6 + len(shown) * (0.16 + 0.1 * len(measures))))
    rows, height = np.arange(len(shown)), 0.8 / max(1, len(measures))
    for k, (key, words) in enumerate(measures.items()):
        at = rows - 0.4 + (k + 0.5) * height
        ax.barh(at, shown[key], height, color=COLORS[k], label=words)
        if f"{key}_low" in shown:
            ax.hlines(
                at, shown[f"{key}_low"], shown[f"{key}_high"], ax.xaxis.label.get_color(), lw=1
            )
    ax.set_yticks(rows, _names(shown, table["output"].nunique() > 1))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(title + f" (top {top} of {len(table):,})" * (len(table) > top))
    if measures:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderpad=0)
    return ax


def _names(table: pd.DataFrame, with_output: bool) -> Sequence[str]:
    names = table["feature"].map(label)
    if "other" in table:
        names += " × " + table["other"].map(label)
    if with_output:
        names += " (" + table["output"].map(label) + ")"
    return list(names)
