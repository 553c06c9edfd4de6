"""SHAP values, and the ranking that they give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from whatmatters.arguments import find, select
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers, is_number
from whatmatters.data.table import Table, as_table
from whatmatters.engines.shap.protocol import ShapValues
from whatmatters.plots import shap as draw
from whatmatters.plots.importance import plot_importance
from whatmatters.results.base import Ranking


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shap(Ranking):
    """Each row's prediction as `base_values + values.sum(axis=1)`.

    A pickle holds the values but not the rows; `with_data` brings those back for the charts.

    Attributes
    ----------
    method : ``"path"`` or ``"interventional"``.
    scale : ``"raw"`` or ``"response"``.
    features, outputs : labels for the axes of `values`. Features are in X's order.
    base_values : (outputs,) the prediction with no feature known.
    rows : the positions in X of the rows explained; None if all were.
    """

    method: str
    scale: str
    features: tuple[str, ...]
    outputs: tuple[Any, ...]
    is_classifier: bool
    base_values: Floats
    rows: Ints | None
    kept: ShapValues | None
    data: Table | None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "data": None}

    @property
    def title(self) -> str:
        return f"SHAP importance ({self.method}, mean absolute value on the {self.scale} scale)"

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

    def with_data(self, X: Any) -> Self:
        """This result with the X that it explains, as the charts need after unpickling."""
        table, n_rows = as_table(X), len(self.values)
        enough = len(table) == n_rows if self.rows is None else len(table) > self.rows[-1]
        if table.names != self.features or not enough:
            raise ValueError("X must have the rows and the columns that were explained.")
        return replace(self, data=table.take(np.arange(n_rows) if self.rows is None else self.rows))

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for that package's charts. A single output has no axis there."""
        import shap

        outputs = 0 if len(self.outputs) == 1 else slice(None)
        shown = coded = None
        if self.data is not None:
            columns = [self.data.column(j) for j in range(len(self.features))]
            coded = np.column_stack(
                [as_numbers(c, "number" if is_number(c) else "level") for c in columns]
            )
            if not all(map(is_number, columns)):
                shown = pd.concat(columns, axis=1).to_numpy(object)
        return shap.Explanation(
            self.values[..., outputs].copy(),
            base_values=np.tile(self.base_values, (len(self.values), 1))[:, outputs],
            data=coded,
            display_data=shown,
            feature_names=list(self.features),
            output_names=None if outputs == 0 else list(map(str, self.outputs)),
        )

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` features' importance as bars, and return the axes."""
        unit = f"mean absolute SHAP value ({self.scale} scale)"
        return plot_importance(self.table, "SHAP importance", unit, top, ax)

    def beeswarm(self, ax: Any = None, *, output: Any = None, top: int = 12) -> Any:
        """Draw a dot a row for each of the `top` features, coloured by the feature's value."""
        values, _, unit = self._output(output)
        listed = np.array(select(self, self.features))
        ranked = listed[draw.largest(np.abs(values).mean(axis=0)[listed], top)]
        swarms = {self.features[j]: (values[:, j], self._column(j)) for j in ranked}
        return draw.plot_beeswarm(swarms, unit, ax)

    def dependence(
        self, feature: str, ax: Any = None, *, output: Any = None, color: str | None = None
    ) -> Any:
        """Draw a feature's SHAP values against its own; `color` names another to colour them by."""
        if self.data is None and self.kept is not None:
            raise ValueError("A pickled result has no rows. Call with_data(X) first.")
        (values, _, unit), j = self._output(output), find(feature, self.features)
        shade = None if color is None else self._column(find(color, self.features))
        return draw.plot_dependence(values[:, j], self._column(j), shade, unit, ax)

    def waterfall(self, row: int = 0, ax: Any = None, *, output: Any = None, top: int = 10) -> Any:
        """Draw the steps from the base value to the prediction for the `row`-th row of `values`."""
        values, base, unit = self._output(output)
        if not isinstance(row, int | np.integer) or not -len(values) <= row < len(values):
            raise ValueError(f"row must be a position from 0 to {len(values) - 1}; got {row!r}.")
        ranked = draw.largest(np.abs(values[row]), top)
        cells = {j: [] if self.data is None else [self.data.column(j).iloc[row]] for j in ranked}
        steps = [(draw.setting(self.features[j], *cells[j]), values[row, j]) for j in ranked]
        if hidden := len(self.features) - len(ranked):
            steps.append((f"{hidden:,} more", np.delete(values[row], ranked).sum()))
        return draw.plot_waterfall(steps, base, unit, ax)

    def _output(self, output: Any) -> tuple[Floats, float, str]:
        """One output's values, base value and name; the first output's by default."""
        k = 0 if output is None else find(output, list(map(str, self.outputs)), "output")
        unit = f"{'class ' * self.is_classifier}{self.outputs[k]}, {self.scale} scale"
        return self.values[:, :, k], self.base_values[k], unit

    def _column(self, j: int) -> pd.Series:
        if self.data is None:
            return pd.Series(np.full(len(self.values), np.nan))
        return self.data.column(j).rename(self.features[j])
