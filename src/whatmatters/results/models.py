"""Several models of one target, side by side."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from whatmatters.arguments import Features, select
from whatmatters.errors import Unavailable
from whatmatters.plots.rankings import plot_dots
from whatmatters.results.base import Fit, Ranking
from whatmatters.results.effects import Effects
from whatmatters.results.report import Report, deliver
from whatmatters.text import listed, printable, quoted, with_range

_TOLD = 3  # differences that get a sentence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelEffects(Effects):
    """A curve for each feature and each model that has it. The table has the column model."""

    def _table(self) -> pd.DataFrame:
        table = super()._table().rename(columns={"by": "model"})
        return table.dropna(subset="effect", ignore_index=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelComparison(Ranking):
    """Each feature's permutation importance in each model that has it.

    `to_frame()` has feature, model, importance, low, high, share and verdict. A pickle holds the
    default curves and page in place of the models.

    Attributes
    ----------
    fits : each model's fit, in the one loss.
    fit_differences : model, other, difference (the first's score less the second's), low, high
        and differs, which allows for the number of pairs.
    loss : the name of that loss.
    unit : what the numbers count, such as ``"rise in squared error"``.
    """

    fits: dict[str, Fit]
    fit_differences: pd.DataFrame = field(default_factory=pd.DataFrame)  # older pickles have none
    loss: str
    unit: str
    _differences: pd.DataFrame
    # A pickle has no models to ask, so it holds their default answers, or why there were none.
    _curves: Callable[..., ModelEffects] | ModelEffects | str
    _page: Callable[..., str] | Report | str

    def __new__(cls, **fields: Any) -> Self:
        if not fields:  # only a pickle of format 2 does that, before it names its models
            import_module("whatmatters.old_comparisons").start_reading()
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(import_module("whatmatters.old_comparisons").finish_reading(state))

    def _stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        for name, ask in ("_curves", self.partial_dependence), ("_page", self.report):
            try:
                stored[name] = ask()
            except ValueError as error:
                stored[name] = str(error)
        return stored

    @property
    def title(self) -> str:
        return f"Permutation importance in {len(self.fits)} models ({self.unit})"

    @property
    def differences(self) -> pd.DataFrame:
        """feature, model, other, difference, low, high, differs and paired, for shared features.

        `difference` is the importance in `model` less that in `other`, with its own 95% interval.
        `differs` also allows for the number of differences. Those that do come first.
        """
        table = self._differences
        return table[table["feature"].isin(list(self))].reset_index(drop=True)

    def partial_dependence(
        self,
        features: Features = None,
        *,
        grid: Any = None,
        scale: Literal["response", "logit", "raw"] = "response",
    ) -> ModelEffects:
        """The models' curves on one grid, each over its own rows. `plot()` overlays them."""
        names = list(self)
        wanted = [names[j] for j in select(features, names)]
        if callable(self._curves):
            return self._curves(wanted, grid, scale)
        return _as_stored(self._curves, grid is None and scale == "response")[wanted]

    def report(
        self, path: str | os.PathLike[str] | None = None, *, title: str | None = None
    ) -> Path | Report:
        """Write one HTML page on the models or, with no path, show it in a notebook."""
        if callable(self._page):
            return deliver(partial(self._page, self, title), path)
        return deliver(lambda: _as_stored(self._page, title is None).html, path)

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw a dot and an interval for each model under the `top` features; return the axes."""
        tables = [(name, self.table[self.table["model"] == name]) for name in self.fits]
        differing = set(self.differences.query("differs")["feature"])
        words = "Permutation importance", self.unit, "models", "model"
        return plot_dots(tables, list(self), differing, words, top, ax)

    def _answer(self) -> list[str]:
        return [*self._better(), *self._leanings()]

    def _better(self) -> list[str]:
        """The model with the highest score, against those nearest to it."""
        if self.fit_differences.empty:
            return []
        best = max(self.fits, key=lambda name: self.fits[name].score)
        leads = _both_ways(self.fit_differences).query("model == @best").sort_values("difference")
        told = []
        for row in leads.head(_TOLD).itertuples():
            lead = with_range(100 * row.difference, 100 * row.low, 100 * row.high)
            does = "predicts better than" if row.differs else "is not shown to predict better than"
            told.append(
                f"{quoted(best)} {does} {quoted(row.other)}: its lead is {lead} points of "
                f"{self.fits[best].measure}."
            )
        return told

    def _leanings(self) -> list[str]:
        """Where the models differ, in a few sentences."""
        if (every := self.differences).empty:
            return ["The models have no feature in common."]
        found = every.query("differs")
        if found.empty:
            return ["No model is shown to lean on a shared feature more than another does."]
        found = _both_ways(found).query("difference > 0")
        found, told = found.sort_values("difference", ascending=False, kind="stable"), []
        for row in found.drop_duplicates("feature").head(_TOLD).itertuples():
            alike = found[(found["feature"] == row.feature) & (found["other"] == row.other)]
            others = alike["model"].tolist()[1:]
            told.append(
                f"{quoted(row.model)} leans on {printable(row.feature, 60)} more than "
                f"{quoted(row.other)} does, by {with_range(row.difference, row.low, row.high)}."
                + f" So {'do' if others[1:] else 'does'} {listed(others, 3)}."
                * bool(others)
            )
        rest = found["feature"].unique()[_TOLD:].tolist()
        return told + [f"The models also differ in {listed(rest, say=str)}."] * bool(rest)

    def _footnotes(self) -> list[str]:
        fits = [f"{printable(name, 60)}: {fit}" for name, fit in self.fits.items()]
        usual = super()._footnotes()
        cut = len(usual) - len(self.notes)
        return [*usual[:cut], *self._answer(), *fits, *self.notes]


def _both_ways(differences: pd.DataFrame) -> pd.DataFrame:
    """With each pair of models also the other way round."""
    swapped = {"model": "other", "other": "model", "low": "high", "high": "low"}
    turned = differences.rename(columns=swapped)
    turned[["difference", "low", "high"]] *= -1
    return pd.concat([differences, turned])


def _as_stored(answer: Any, is_default: bool) -> Any:
    if not is_default:
        raise Unavailable(
            "A pickled comparison has no models, only its default curves and page. "
            "Leave out grid, scale and title, or call compare_models again."
        )
    if isinstance(answer, str):
        raise Unavailable(answer)
    return answer
