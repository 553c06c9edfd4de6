"""What all charts share. matplotlib is imported only when something is drawn."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import whole_number
from whatmatters.text import number, printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#882255")
GREY = "#8A8F98"


def label(value: object, width: int = 36) -> str:
    """The user's text for a chart, where `$` would otherwise start mathematics."""
    return printable(value, width).replace("$", r"\$")


def palette(count: int) -> Sequence[Any]:
    if count <= len(COLORS) + 1:
        return (*COLORS, "#555555")[:count]
    from matplotlib import colormaps

    return list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def plain_numbers(axis: Any) -> None:
    """Ticks such as 1,500,000, with no power of ten or offset set apart in a corner."""
    if axis.get_scale() == "linear":  # the caller's own axes may not be
        axis.set_major_formatter(partial(_tick, axis))
        axis.get_major_locator().set_params(nbins=5)


def _tick(axis: Any, value: float, _: Any) -> str:
    if abs(value) <= 1e-9 * np.ptp(axis.get_view_interval()):  # the rounding of a 0
        return "0"
    if 1e9 <= abs(value) < 1e12 and value % 1e7 == 0:
        return f"{number(value / 1e9, 5)} billion"
    return number(value, 12 if 1e-4 <= abs(value) < 1e12 else 4)


def level_ticks(axis: Any, places: Any, texts: Sequence[str]) -> None:
    """A label for every level along the x axis, turned and shrunk as far as they need."""
    crowded = len(texts) * max(map(len, texts), default=0) > 34
    turn = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    if len(texts) > 12:
        room = axis.axes.bbox.width * 72 / axis.figure.dpi / len(texts)
        turn = {"rotation": 90, "fontsize": min(9, max(6, room))}
    axis.set_ticks(places, texts, **turn)


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The given axes, or those of a new figure, without the top and right lines."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def named_rows(ax: Any, names: Sequence[str], size: tuple[float, float]) -> Any:
    """`axes` with a row for each name, the first on top."""
    ax = axes(ax, size)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(max(1, len(names)) - 0.4, -0.6)
    return ax


def first(rows: Any, top: int) -> Any:
    """The rows that a chart shows, given the user's `top`."""
    return rows[: whole_number(top, "top", 1)]


def zero_line(ax: Any) -> None:
    """For signed numbers along the x axis."""
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    plain_numbers(ax.xaxis)


def legend(ax: Any, title: str | None = None, **options: Any) -> None:
    """Beside the chart, if anything in it has a label."""
    if ax.get_legend_handles_labels()[0]:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
        ax.legend(title=title, frameon=False, fontsize="small", **beside, **options)


def entry(value: object, width: int = 24) -> str:
    """The user's text for a legend, which would hide one that starts with an underscore."""
    return f" {label(value, width)}"
