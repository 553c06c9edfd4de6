"""Several models' rankings: a dot with its interval for each, under each feature."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import whole_number
from whatmatters.plots.style import GREY, axes, label, palette, plain_numbers

_MAX_DOTS = 120
_MARKERS = "osD^v"


def plot_models(
    table: pd.DataFrame, models: Sequence[str], marked: Container[str], unit: str, top: int, ax: Any
) -> Any:
    """The `marked` features differ between the models."""
    every = pd.Index(table["feature"].unique())
    features = every[: min(whole_number(top, "top", 1), _MAX_DOTS // len(models))]
    count = len(features)
    ax = axes(ax, (7.5, max(1.6 + count * (0.2 + 0.1 * len(models)), 1.2 + 0.22 * len(models))))
    for k, (model, color) in enumerate(zip(models, palette(len(models)), strict=True)):
        own = table[(table["model"] == model) & table["feature"].isin(features)]
        y = features.get_indexer(own["feature"]) + 0.7 * ((k + 0.5) / len(models) - 0.5)
        ax.hlines(y, own["low"], own["high"], color=color, linewidth=1.4)
        marker, name = _MARKERS[k % len(_MARKERS)], f" {label(model, 24)}"  # _ first would hide it
        ax.plot(own["importance"], y, marker, color=color, ms=4.5, label=name)
    for line in range(1, count, 2):
        ax.axhspan(line - 0.5, line + 0.5, color=GREY, alpha=0.08, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(np.arange(count), [label(name) + " *" * (name in marked) for name in features])
    hidden = f" (top {count} of {len(every):,})" if count < len(every) else ""
    key = "* The models differ beyond chance." if marked else "No difference is established."
    ax.set(
        ylim=(count - 0.5, -0.5),
        xlabel=f"{label(unit, 80)}\nLines are 95% intervals. {key}",
        title=f"Permutation importance{hidden}",
    )
    plain_numbers(ax.xaxis)
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    ax.legend(title="model", frameon=False, fontsize="small", **beside)
    return ax
