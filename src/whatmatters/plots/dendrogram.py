"""The tree of related features."""

from collections.abc import Sequence
from typing import Any

from whatmatters.arrays import Floats
from whatmatters.plots.style import COLORS, GREY, axes, label

_LEAVES = 60  # beyond this, the closest features share a leaf


def plot_dendrogram(linkage: Floats, names: Sequence[str], threshold: float, ax: Any) -> Any:
    """Features down the side; the further left two of them join, the closer they go together."""
    from scipy.cluster.hierarchy import dendrogram

    n = len(names)
    ax = axes(ax, (6.5, 1.2 + 0.22 * min(n, _LEAVES)))
    if n > 1:
        dendrogram(
            linkage,
            p=_LEAVES,
            truncate_mode="lastp",
            orientation="right",
            leaf_font_size=9,
            leaf_label_func=lambda k: (
                label(names[k]) if k < n else f"({linkage[k - n, 3]:,.0f} features)"
            ),
            link_color_func=lambda k: COLORS[0] if linkage[k - n, 2] <= 1 - threshold else GREY,
            ax=ax,
        )
    else:
        ax.set_yticks([0.5], [label(names[0])])
    ax.axvline(1 - threshold, color=COLORS[1], linestyle="--", linewidth=1)
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1], ["1", "0.75", "0.5", "0.25", "0"])
    ax.set(xlim=(-0.01, 1.02), xlabel=f"Association (groups are cut at {threshold:g})")
    return ax
