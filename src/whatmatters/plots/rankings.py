"""Charts with a row for each feature, pair or term, drawn from a result's table."""

import textwrap
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.distribution import Distribution
from whatmatters.plots.style import (
    COLORS,
    GREY,
    axes,
    entry,
    first,
    label,
    legend,
    named_rows,
    palette,
    zero_line,
)

_VERDICTS = {
    "matters": COLORS[0],
    "provisional": COLORS[1],
    "harmful": COLORS[5],
    "unclear": GREY,
    "negligible": "#C9CCD1",
    "unused": "#C9CCD1",
}
_SIGNS = {"raises": COLORS[0], "lowers": COLORS[5], "unclear": GREY}
_ACTIONS = {"narrow": COLORS[0], "widen": COLORS[1], "keep": COLORS[4], "freeze": GREY}
_SEVERITIES = {"high": COLORS[5], "medium": COLORS[1], "low": GREY}
_SIZES = ["importance", "low", "high", "train_importance"]
_MARKERS = "osD^v"
_MAX_DOTS = 120
_BAR = 0.55  # of a column in a comparison; the rest is for the number
_LEAVES = 60  # in a dendrogram; beyond this, the closest features share a leaf


def plot_importance(
    table: pd.DataFrame, title: str, unit: str, top: int, ax: Any, relative: bool = False
) -> Any:
    """One bar a feature, or one for each output and their average, with what else the table has."""
    outputs = table["output"].nunique() if "output" in table else 0
    means = table.groupby("feature", sort=False)["importance"].mean()
    if outputs > 1:
        means = means.sort_values(ascending=False, kind="stable")
    if relative:
        largest = _largest(table, means, outputs)
        unit = f"relative importance (square root, largest{' average' * (outputs > 1)} at 100)"
        table = table.assign(**{c: _root(table[c], largest) for c in table.filter(_SIZES)})
        means = _root(means, largest)
    features = first(means.index, top)
    shown, count = table.set_index("feature").loc[features], len(features)
    height = 1.5 + 0.3 * count + 0.06 * min(count * outputs * (outputs > 1), 120)
    ax = named_rows(ax, [*map(label, features)], (7, max(height, 0.8 + 0.19 * outputs)))
    if outputs > 1:
        each = [(entry(output), own) for output, own in shown.groupby("output")["importance"]]
        series = [(name, values.reindex(features)) for name, values in [("average", means), *each]]
        _side_by_side(ax, series, ["black", *palette(outputs)])
    elif "verdict" in shown:
        _by_kind(ax, shown, "importance", shown["verdict"].to_numpy(), _VERDICTS)
    else:
        ax.barh(range(count), shown["importance"], 0.7, color=COLORS[0])
    if "train_importance" in shown and outputs <= 1:
        trained = shown["train_importance"]
        ax.plot(trained, range(count), "D", color=COLORS[1], ms=5, label="training rows")
    ax.set(xlabel=label(unit, 80), title=title + _top_of(features, means))
    zero_line(ax)
    legend(ax)
    return ax


def _largest(table: pd.DataFrame, means: pd.Series, outputs: int) -> float:
    """The importance that stands at 100, even where its feature has been cut from the table."""
    if outputs <= 1 and "relative" in table and (first := table.iloc[0])["relative"] > 0:
        return float(first["importance"] * (100 / first["relative"]) ** 2)
    return float(means.max()) if means.max() > 0 else 1.0


def _root(sizes: pd.Series, largest: float) -> pd.Series:
    return 100 * np.sign(sizes) * np.sqrt(sizes.abs() / largest)


def plot_anova(table: pd.DataFrame, target: str, top: int, ax: Any) -> Any:
    """One bar for each term that has a sign, the largest first."""
    signed = table.dropna(subset="effect")
    shown = first(signed, top).sort_values("effect", key=abs, ascending=False, kind="stable")
    names = [label(_term_name(row), 48) for row in shown.itertuples()]
    ax = named_rows(ax, names, (7.5, 1.5 + 0.3 * len(shown)))
    signs = np.select([shown["low"] > 0, shown["high"] < 0], ["raises", "lowers"], "unclear")
    _by_kind(ax, shown, "effect", signs, _SIGNS)
    ax.set_xlabel(f"change in {label(target)}, from the low level to the high")
    ax.set_title("Effects" + _top_of(shown, signed))
    zero_line(ax)
    legend(ax)
    return ax


def _term_name(row: Any) -> str:
    """A sign means nothing without the order of two words, or without the terms that share it."""
    levels = f" ({row.from_level} → {row.to_level})" if isinstance(row.to_level, str) else ""
    return " = ".join([row.term + levels, *row.aliases[:1], *["…"] * (len(row.aliases) > 1)])


def plot_bars(
    table: pd.DataFrame, measures: Mapping[str, str], title: str, top: int, ax: Any
) -> Any:
    """A bar for each measure that has values, with its interval if it has one."""
    shown = first(table, top)
    keys = [key for key in shown.filter(measures) if shown[key].notna().any()]
    ax = named_rows(ax, _names(table, top), (7, 1.6 + len(shown) * (0.16 + 0.1 * len(keys))))
    places = _side_by_side(ax, [(measures[key], shown[key]) for key in keys], COLORS)
    for key, y in zip(keys, places, strict=True):
        if f"{key}_low" in shown:
            ax.hlines(
                y, shown[f"{key}_low"], shown[f"{key}_high"], ax.xaxis.label.get_color(), lw=1
            )
    ax.set_xlabel(title + _top_of(shown, table))
    if keys:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderpad=0)
    return ax


def plot_interactions(table: pd.DataFrame, unit: str, top: int, ax: Any) -> Any:
    """A bar for each pair's strength, labelled with its H²."""
    shown = first(table, top)
    ax = named_rows(ax, _names(table, top), (6.4, 1.2 + 0.3 * max(1, len(shown))))
    bars = ax.barh(range(len(shown)), shown["strength"], 0.65, color=COLORS[0])
    ax.bar_label(bars, [f"H² {h2:.2f}" for h2 in shown["h2"]], padding=4, fontsize="small")
    ax.set_xlim(0, 1.2 * max([0, *shown["strength"]]) or 1)
    ax.set_xlabel(f"Strength of the interaction ({unit})")
    return ax


def plot_dots(
    tables: Sequence[tuple[str, pd.DataFrame]],
    features: Sequence[str],
    differing: Container[str],
    words: tuple[str, str, str, str],
    top: int,
    ax: Any,
) -> Any:
    """Several named rankings: under each feature, a dot with its interval for each of them.

    `words` are the title, the unit, what the rankings are ("models") and the legend's title.
    """
    title, unit, kinds, key = words
    shown, count = pd.Index(first(features, top)[: _MAX_DOTS // len(tables)]), len(tables)
    names = [label(name) + " *" * (name in differing) for name in shown]
    height = max(1.6 + len(shown) * (0.2 + 0.1 * count), 1.2 + 0.22 * count)
    ax = named_rows(ax, names, (7.5, height))
    for k, ((name, table), color) in enumerate(zip(tables, palette(count), strict=True)):
        own = table[table["feature"].isin(shown)]
        y = shown.get_indexer(own["feature"]) + 0.7 * ((k + 0.5) / count - 0.5)
        ax.hlines(y, own["low"], own["high"], color=color, linewidth=1.4)
        marker = _MARKERS[k % len(_MARKERS)]
        ax.plot(own["importance"], y, marker, color=color, ms=4.5, label=entry(name, 44))
    for row in range(1, len(shown), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.08, linewidth=0)
    found = f"* The {kinds} differ beyond chance." if differing else "No difference is established."
    ax.set_xlabel(f"{label(unit, 80)}\nLines are 95% intervals. {found}")
    ax.set_title(title + _top_of(shown, features))
    zero_line(ax)
    legend(ax, label(key, 48))
    return ax


def plot_comparison(
    values: pd.DataFrame, relative: pd.DataFrame, titles: Sequence[str], top: int, ax: Any
) -> Any:
    """A table of bars on one axes, each bar with its value."""
    values, lengths = first(values, top), _BAR * first(relative, top).clip(0)
    size = (1.8 + 1.35 * len(titles), 1 + 0.32 * len(values))
    ax = named_rows(ax, [*map(label, values.index)], size)
    for k, name in enumerate(values):
        bars = ax.barh(range(len(values)), lengths[name], 0.65, left=k, color=COLORS[0])
        ax.bar_label(bars, [f"{value:.3g}" for value in values[name]], padding=3, fontsize=8)
        ax.axvline(k, color=GREY, linewidth=0.6)
    ax.set_xticks(range(len(titles)), titles, ha="left", fontsize=9)
    ax.set_xlim(-0.02, len(titles))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Measures in the same unit share a scale", color=GREY, fontsize=9)
    return ax


def plot_advice(
    summary: pd.DataFrame,
    searched: Mapping[str, Distribution],
    space: Mapping[str, Distribution],
    title: str,
    ax: Any,
) -> Any:
    """A track for each parameter, with the part to search next in its action's colour."""
    ax = named_rows(ax, [*map(label, summary["parameter"])], (8, 1.1 + 0.32 * len(summary)))
    for k, row in enumerate(summary.itertuples()):
        whole, part, track = searched[row.parameter], space[row.parameter], (k - 0.25, 0.5)
        ax.broken_barh(_spans(whole, whole), track, color=GREY, alpha=0.2, linewidth=0)
        ax.broken_barh(_spans(whole, part), track, color=_ACTIONS[row.action], linewidth=2)
        ax.text(1.03, k, label(f"{row.action}: {row.next}", 40), va="center", fontsize=9)
    ax.set_xticks([0, 1], ["low", "high"])
    ax.set_xlim(-0.02, 1.75)
    ax.set_title(label(title, 80), loc="left")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _spans(whole: Distribution, part: Distribution) -> list[tuple[float, float]]:
    """Starts and widths, where the whole range runs from 0 to 1."""
    if whole.choices is not None:
        width, kept = 1 / max(len(whole.choices), 1), set(map(repr, part.choices or ()))
        return [(k * width, 0.94 * width) for k, c in enumerate(whole.choices) if repr(c) in kept]
    low, high = whole.place(np.array([part.low, part.high]))
    return [(low, high - low)]


def plot_findings(table: pd.DataFrame, title: str, ax: Any) -> Any:
    """Each finding's message, after a dot in its severity's colour."""
    ax = named_rows(ax, [""] * len(table), (8, 0.6 + 0.75 * len(table)))
    for k, row in enumerate(table.itertuples()):
        ax.plot(0.01, k, "o", color=_SEVERITIES[row.severity])
        lines = [label(line, 200) for line in textwrap.wrap(row.message, 100)]
        ax.text(0.04, k, "\n".join(lines), va="center", fontsize=9)
    ax.set_xlim(0, 1)
    ax.set_title(title, loc="left")
    ax.set_axis_off()
    return ax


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


def _by_kind(
    ax: Any, table: pd.DataFrame, column: str, kinds: Any, colors: Mapping[str, str]
) -> None:
    """One bar a row, in the colour of its kind, with its interval."""
    y = np.arange(len(table))
    for kind, color in colors.items():
        if (rows := kinds == kind).any():
            ax.barh(y[rows], table[column][rows], 0.7, color=color, label=kind)
    low, high = (np.where(np.isfinite(table[end]), table[end], np.nan) for end in ("low", "high"))
    ax.hlines(y, low, high, color="black", linewidth=1.2, label="95% interval")


def _side_by_side(
    ax: Any, series: Sequence[tuple[str, pd.Series]], colors: Sequence[Any]
) -> list[Floats]:
    """In each row, a bar for each named series. Returns where the bars of each series lie."""
    height, places = 0.8 / max(1, len(series)), []
    for k, (name, values) in enumerate(series):
        places.append(np.arange(len(values)) - 0.4 + (k + 0.5) * height)
        ax.barh(places[k], values, height, color=colors[k], label=name)
    return places


def _names(table: pd.DataFrame, top: int) -> list[str]:
    """The first rows' features or pairs, with their outputs if the table has several."""
    several = table["output"].nunique() > 1
    return [
        (
            f"{label(row.feature, 22)} × {label(row.other, 22)}"
            if "other" in table
            else label(row.feature)
        )
        + several * f" ({label(row.output, 16)})"
        for row in first(table, top).itertuples()
    ]


def _top_of(shown: Any, every: Any) -> str:
    return f" (top {len(shown)} of {len(every):,})" * (len(shown) < len(every))
