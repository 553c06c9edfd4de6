"""SHAP values, and the ranking that they give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from whatmatters.arguments import choose, find, select, whole_number
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers, is_number
from whatmatters.data.table import as_table
from whatmatters.engines.shap.protocol import ShapValues
from whatmatters.homes import old_name
from whatmatters.plots import shap as draw
from whatmatters.plots.rankings import plot_importance
from whatmatters.results.base import Lazy
from whatmatters.results.importance import Segmented
from whatmatters.text import listed, number, percent, printable

# What the values count, and the way from there to the response.
_LINKS: dict[str, tuple[str, Any]] = {
    "identity": ("", np.asarray),
    "logit": ("log-odds", expit),
    "softmax": ("score", softmax),
    "log": ("logarithm", np.exp),
}
__getattr__ = old_name  # format 1 has ShapValues here
_WORDS = ("string", "datetime64", "datetime", "date", "period", "timedelta64")


@dataclass(frozen=True, eq=False, kw_only=True)
class About:
    """What SHAP values are of and what they count, which calls with the same options share."""

    method: str
    scale: str
    members: dict[str, list[int]]  # the positions among `columns` of each feature or group
    columns: tuple[str, ...]
    outputs: tuple[Any, ...]
    is_classifier: bool
    has_rival_classes: bool  # the outputs are the classes of one target
    has_offset: bool
    # To the response: "identity", "logit", "softmax", "log", or None for any other.
    link: Any = Lazy()  # noqa: RUF009

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "link": self.link}  # an explanation's pickle may hold one

    def unit(self, k: int) -> str:
        """What output k's values count."""
        name = f"{'class ' * self.is_classifier}{self.outputs[k]}"
        if self.link == "identity":
            return f"probability of {name}" if self.is_classifier else name
        return f"{_LINKS[self.link][0]} of {name}" if self.link else f"{name}, raw scale"

    def say(self, k: int, sums: Floats, digits: int) -> str:
        """Output k of the (outputs,) sums, as the model gives it and as the values count it."""
        own = number(sums[k], digits)
        if self.link not in _LINKS:
            return f"raw score {own}"
        name, link = _LINKS[self.link]
        given = float(link(sums)[k])
        if not self.is_classifier:
            text = f"prediction {number(given, digits)}"
        elif 0 < given < 1e-4 or 0.999 < given < 1:  # which must not read as certain
            text = "probability under 0.01%" if given < 0.5 else "probability over 99.9%"
        else:
            text = f"probability {percent(given, 3)}"
        return f"{text} ({name} {own})" if name else text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shap(Segmented):
    """Each row's prediction as `base_values + values.sum(axis=1)`.

    A pickle holds the values and the rows' labels; `with_data` brings back the rows for the charts.

    Attributes
    ----------
    base_values : (outputs,) the prediction with no feature known. Where the rows are explained
        out of fold, each has its own model's: (rows, outputs).
    rows : the positions in X of the rows explained; None if all were.
    """

    table: Any = Lazy()  # noqa: RUF009
    about: About
    base_values: Floats
    rows: Ints | None = None
    given_labels: pd.Index | None
    kept: ShapValues | None
    data: Any = Lazy()  # noqa: RUF009

    def _stored(self) -> dict[str, Any]:
        return {"data": None}

    @property
    def title(self) -> str:
        what = f"{self.method}, mean absolute value on the {self.scale} scale"
        return f"SHAP importance{self._by()} ({what})"

    @property
    def method(self) -> str:
        """``"path"`` or ``"interventional"``."""
        return self.about.method

    @property
    def scale(self) -> str:
        """``"raw"`` or ``"response"``."""
        return self.about.scale

    @property
    def features(self) -> tuple[str, ...]:
        """The second axis of `values`, in X's order. A group stands where its first column does."""
        return tuple(self.about.members)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The last axis of `values`."""
        return self.about.outputs

    @property
    def is_classifier(self) -> bool:
        return self.about.is_classifier

    @property
    def groups(self) -> dict[str, list[str]]:
        """The columns of each feature that stands for several."""
        named = {n: [self.about.columns[j] for j in js] for n, js in self.about.members.items()}
        return {name: columns for name, columns in named.items() if columns != [name]}

    @property
    def labels(self) -> pd.Index:
        """The first axis of `values`: the rows' index labels, or else their positions."""
        if self.given_labels is None:
            return pd.RangeIndex(len(self.values)) if self.rows is None else pd.Index(self.rows)
        return self.given_labels if self.rows is None else self.given_labels[self.rows]

    @property
    def values(self) -> Floats:
        """(rows, features, outputs)."""
        if self.kept is None:
            raise ValueError("This result holds only the importance. Use keep_values=True.")
        return self.kept.values

    @property
    def interaction_values(self) -> Floats | None:
        """(rows, features, features, outputs), symmetric, summing to `values`; or None."""
        return self.kept.pairs if self.kept else None

    @property
    def standard_errors(self) -> Floats:
        """The sampling error of each of `values`; 0 where they are exact."""
        errors = self.kept.errors if self.kept else None
        return np.broadcast_to(0.0, self.values.shape) if errors is None else errors

    def contributions(self, output: Any = None) -> pd.DataFrame:
        """`values` under X's index, a column a feature; under each output, if there are several."""
        if output is None and len(self.outputs) > 1:
            each = [self.contributions(one) for one in self.outputs]
            return pd.concat(each, axis=1, keys=self.outputs, names=["output", "feature"])
        values = self.values[:, :, self._find(output)]
        return pd.DataFrame(values, self.labels, list(self.features), copy=True)

    def reasons(
        self, top: int = 4, *, direction: Literal["up", "down"] | None = None, output: Any = None
    ) -> pd.DataFrame:
        """Each row's `top` contributions, the largest in size first.

        A `direction` lists only those that move the output that way, so a row may have fewer.
        The columns are row (its label), rank, feature, value and contribution, and output where
        there are several. That is by default the class that the model gives the row, or else the
        first output.
        """
        self._need_rows()
        choose(direction, ("up", "down", None), "direction")
        count, every = whole_number(top, "top", 1), np.arange(len(self.values))
        # `top` and [] drop features from the table, but a table that is not yet made has them all.
        kept = np.sort(select(None if callable(vars(self)["table"]) else self, self.features))
        chosen = self._outputs_of(every, output)
        values = self.values[every, :, chosen][:, kept]
        sizes = np.abs(values) if direction is None else values if direction == "up" else -values
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :count]
        row, rank = np.nonzero((np.take_along_axis(sizes, order, 1) > 0) | (direction is None))
        feature = kept[place := order[row, rank]]
        cells = np.empty(len(row), object)
        for j in np.unique(feature):
            cells[feature == j] = self._cells(j, row[feature == j])
        columns = {
            "row": self.labels.to_flat_index()[row],
            "rank": rank + 1,
            "feature": np.array(self.features, object)[feature],
            "value": pd.Series(cells, dtype=object).infer_objects(),
            "contribution": values[row, place],
        }
        if len(self.outputs) > 1:
            columns["output"] = pd.Index(self.outputs, tupleize_cols=False)[chosen[row]]
        return pd.DataFrame(columns, copy=False)

    def with_data(self, X: Any) -> Self:
        """This result with the X that it explains, as the charts need after unpickling."""
        table, labels = as_table(X), self.given_labels
        rows = np.arange(len(self.values)) if self.rows is None else self.rows
        fits = len(table) > rows.max() if labels is None else len(table) == len(labels)
        if (
            fits
            and labels is not None
            and labels.name != "position"
            and isinstance(X, pd.DataFrame)
        ):
            fits = X.index.equals(labels) or (
                isinstance(labels, pd.RangeIndex) and not X.index.isin(labels).all()
            )
        if not fits or not set(self.about.columns) <= set(table.names):
            raise ValueError("X must have the rows and the columns that were explained.")
        return replace(
            self, data=table.with_only(select(self.about.columns, table.names)).take(rows)
        )

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for that package's charts. A single output has no axis there."""
        import shap

        outputs = 0 if len(self.outputs) == 1 else slice(None)
        shown = coded = None
        if self.data is not None:
            columns = [self._column(j) for j in range(len(self.features))]
            coded = np.column_stack(
                [as_numbers(c, "number" if is_number(c) else "level") for c in columns]
            )
            if not all(map(is_number, columns)):
                shown = pd.concat(columns, axis=1).to_numpy(object)
        return shap.Explanation(
            self.values[..., outputs].copy(),
            base_values=self._bases()[:, outputs].copy(),
            data=coded,
            display_data=shown,
            feature_names=list(self.features),
            output_names=None if outputs == 0 else list(map(str, self.outputs)),
        )

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` features' importance, in each segment if there are any."""
        what = self.about.unit(0) if len(self.outputs) == 1 else f"{self.scale} scale"
        unit = f"mean absolute SHAP value ({what})"
        if self.breakdown is not None:
            return self._plot_segments("SHAP importance", unit, top, ax)
        return plot_importance(self.table, "SHAP importance", unit, top, ax)

    def beeswarm(self, ax: Any = None, *, output: Any = None, top: int = 12) -> Any:
        """Draw a dot a row for each of the `top` features, coloured by the feature's value."""
        k = self._find(output)
        values, kept = self.values[:, :, k], np.array(select(self, self.features))
        ranked = kept[draw.largest(np.abs(values).mean(axis=0)[kept], top)]
        swarms = {self.features[j]: (values[:, j], self._column(j)) for j in ranked}
        return draw.plot_beeswarm(swarms, self.about.unit(k), ax)

    def dependence(
        self, feature: str, ax: Any = None, *, output: Any = None, color: str | None = None
    ) -> Any:
        """Draw a feature's SHAP values against its own; `color` names another to colour them by."""
        self._need_rows()
        if grouped := [
            name for name in (feature, color) if len(self.groups.get(name or "", ())) > 1
        ]:
            raise ValueError(f"{grouped[0]!r} is a group, which has no one value. Name a column.")
        k, j = self._find(output), find(feature, self.features)
        shade = None if color is None else self._column(find(color, self.features))
        unit = self.about.unit(k)
        return draw.plot_dependence(self.values[:, j, k], self._column(j), shade, unit, ax)

    def waterfall(
        self,
        row: Any = None,
        ax: Any = None,
        *,
        position: int | None = None,
        output: Any = None,
        top: int = 10,
    ) -> Any:
        """Draw the steps from the base value to the prediction for the row with the label `row`.

        `position` picks a row of `values` instead; the default is the first. Of several classes,
        the default `output` is the one that the model gives the row.
        """
        i = _find_row(row, position, self.labels, self.rows)
        k, about = int(self._outputs_of(np.array([i]), output)[0]), self.about
        values, base = self.values[i, :, k], self._bases()[i]
        total, ranked = base + self.values[i].sum(axis=0), draw.largest(np.abs(values), top)
        names, groups = self.features, self.groups
        steps = []
        for j in ranked:
            is_shown = self.data is not None and names[j] not in groups
            cell = self._cells(j, np.array([i])) if is_shown else ()
            steps.append((draw.setting(names[j], *cell), values[j]))
        if hidden := len(values) - len(ranked):
            steps.append((f"{hidden:,} more", np.delete(values, ranked).sum()))
        offset = None if self.data is None or self.scale != "raw" else self.data.offset
        if offset is not None:
            steps, total = [("offset", offset[i]), *steps], total + offset[i]
        name = _row_name(self.labels, i) + ", at an offset of 0" * (
            about.has_offset and offset is None
        )
        digits = next((n for n in range(4, 12) if number(base[k], n) != number(total[k], n)), 4)
        title = name, about.say(k, total, digits), about.say(k, base, digits)
        return draw.plot_waterfall(steps, base[k], title, about.unit(k), ax)

    def _need_rows(self) -> None:
        if self.data is None and self.kept is not None:
            raise ValueError("A pickled result has no rows. Call with_data(X) first.")

    def _bases(self) -> Floats:
        return np.broadcast_to(self.base_values, (len(self.values), len(self.outputs)))

    def _find(self, output: Any) -> int:
        return 0 if output is None else find(output, list(map(str, self.outputs)), "output")

    def _outputs_of(self, rows: Ints, output: Any) -> Ints:
        if output is None and self.about.has_rival_classes and len(self.outputs) > 1:
            return (self._bases()[rows] + self.values[rows].sum(axis=1)).argmax(axis=1)
        return np.full(len(rows), self._find(output))

    def _cells(self, j: int, rows: Ints) -> Any:
        """Feature j's values as objects; a group's are tuples."""
        assert self.data is not None
        members = self.about.members[self.features[j]]
        each = [np.asarray(self.data.array(k)[rows].astype(object)) for k in members]
        return each[0] if len(each) == 1 else np.fromiter(zip(*each, strict=True), object)

    def _column(self, j: int) -> pd.Series:
        name = self.features[j]
        if self.data is None or len(members := self.about.members[name]) > 1:
            return pd.Series(np.full(len(self.values), np.nan), name=name)
        return self.data.column(members[0]).rename(name)


def _find_row(label: Any, position: int | None, labels: pd.Index, rows: Ints | None) -> int:
    """Its place among `labels`. `rows` are their positions in X, unless they are all of X's."""
    if label is None:
        count = len(labels)
        return whole_number(position or 0, "position", -count, count - 1) % count
    if position is not None:
        raise ValueError("Give the row's label or its position, not both.")
    is_whole = isinstance(label, int | np.integer) and not isinstance(label, bool)
    if is_whole and labels.inferred_type in _WORDS:  # no label is a number, so it can only count
        found = np.flatnonzero((np.arange(len(labels)) if rows is None else rows) == label)
    else:
        try:
            found = np.atleast_1d(np.arange(len(labels))[labels.get_loc(label)])
        except (KeyError, TypeError, pd.errors.InvalidIndexError):
            found = np.empty(0, int)
    if len(found) > 1:
        raise ValueError(
            f"{len(found):,} rows have the label {label!r}. Choose one with position=: "
            f"{listed(found.tolist(), say=str)}."
        )
    if not len(found):
        some = " (some of X's rows were left out or not drawn)" * (rows is not None)
        raise ValueError(
            f"No row with the label {label!r} was explained{some}. The labels are "
            f"{listed(labels, say=printable)}. Pass the row itself, as in "
            f"ex.shap(X.loc[[{label!r}]]), or count the explained rows with position=."
        )
    return int(found[0])


def _row_name(labels: pd.Index, i: int) -> str:
    """``Row 50``, or ``customer 50`` where the index has a name."""
    parts = labels[i] if isinstance(labels, pd.MultiIndex) else [labels[i]]
    text = ", ".join(str(part).removesuffix(" 00:00:00") for part in parts)
    return f"{'Row' if labels.name is None else labels.name} {text}"
