"""Charts of a held-out loss with its interval."""

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.plots.style import COLORS, GREY, axes, label, named_rows, plain_numbers


def plot_segments(table: pd.DataFrame, title: str, ax: Any) -> Any:
    names = [f"{label(row.by)} ({row.n_rows:,})" for row in table.itertuples()]
    ax = named_rows(ax, names, (6.4, 1.4 + 0.3 * len(table)))
    ax.hlines(range(len(table)), table["low"], table["high"], color=COLORS[0])
    ax.plot(table["loss"], range(len(table)), "o", color=COLORS[0])
    ax.set_title(label(title, 70))
    ax.set_xlabel("Lower is better. Lines are 95% intervals; rows are in brackets.")
    plain_numbers(ax.xaxis)
    return ax


def plot_path(path: pd.DataFrame, n_kept: int, title: str, loss: str, ax: Any) -> Any:
    ax, sizes = axes(ax, (6.4, 4)), path["n_features"]
    ax.fill_between(sizes, path["low"], path["high"], color=COLORS[0], alpha=0.15, lw=0)
    ax.plot(sizes, path["loss"], "o-", color=COLORS[0], ms=4)
    ax.axhline(path["loss"][sizes.idxmax()], color=GREY, lw=0.8, ls="--", label="all features")
    ax.plot(n_kept, path["loss"][sizes == n_kept], "o", color=COLORS[1], ms=9, label="kept")
    ax.set(xscale="log", title=title, ylabel=label(f"Held-out loss ({loss})", 60))
    ax.set_xlabel("Number of features. The band is a 95% interval.")
    steps = 2 ** np.arange(int(sizes.max()).bit_length())
    ticks = sorted({n_kept, *steps[np.abs(np.log2(steps / n_kept)) > 0.25].tolist()})
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.minorticks_off()
    plain_numbers(ax.yaxis)
    ax.legend(frameon=False)
    return ax
