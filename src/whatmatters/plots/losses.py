"""Charts of a held-out loss with its interval."""

from typing import Any

import pandas as pd

from whatmatters.plots.style import COLORS, label, named_rows, plain_numbers


def plot_segments(table: pd.DataFrame, title: str, ax: Any) -> Any:
    names = [f"{label(row.by)} ({row.n_rows:,})" for row in table.itertuples()]
    ax = named_rows(ax, names, (6.4, 1.4 + 0.3 * len(table)))
    ax.hlines(range(len(table)), table["low"], table["high"], color=COLORS[0])
    ax.plot(table["loss"], range(len(table)), "o", color=COLORS[0])
    ax.set_title(label(title, 70))
    ax.set_xlabel("Lower is better. Lines are 95% intervals; rows are in brackets.")
    plain_numbers(ax.xaxis)
    return ax
