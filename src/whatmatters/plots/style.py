"""What all charts share. matplotlib is imported only when something is drawn."""

from typing import Any

from whatmatters.text import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999933", "#882255")
GREY = "#8A8F98"


def label(value: object, width: int = 36) -> str:
    """The user's text for a chart, where `$` would otherwise start mathematics."""
    return printable(value, width).replace("$", r"\$")


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The given axes, or those of a new figure, without the top and right lines."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
