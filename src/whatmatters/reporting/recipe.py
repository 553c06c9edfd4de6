"""Tunny's measures as its dashboard shows them: shares, each with its own forest's fit."""

from __future__ import annotations

import pandas as pd

from whatmatters.diagnostics.headline import Measure, headline
from whatmatters.reporting.parts import Part
from whatmatters.results.base import Fit
from whatmatters.source import Source, remembered

TITLES: dict[Measure, str] = {
    "permutation": "Permutation",
    "impurity": "Impurity (MDI)",
    "variance": "RF-ANOVA",
    "shap": "SHAP",
}
_ROWS = 30


@remembered
def recipe_shares(source: Source) -> tuple[pd.DataFrame, dict[Measure, Fit]] | None:
    """A column of shares for each measure, by feature, and their fits. None without a recipe."""
    if not source.origin.is_recipe:
        return None
    results = {name: headline(name)(source) for name in TITLES}
    columns = {name: one.table.set_index("feature")["share"] for name, one in results.items()}
    shares = pd.DataFrame(columns).sort_values(list(TITLES), ascending=False, kind="stable")
    return shares, {name: one.fit for name, one in results.items() if one.fit}


def leading_shares(shares: pd.DataFrame, count: int) -> pd.DataFrame:
    """The largest by any measure, and the rest in one row, so that each column still sums to 1."""
    if len(shares) <= count + 1:
        return shares
    kept = shares.max(axis=1).rank(ascending=False, method="first") <= count
    rest = shares[~kept].sum().to_frame(f"the other {(~kept).sum():,}").T
    return pd.concat([shares[kept], rest])


def recipe(source: Source) -> Part | None:
    if (found := recipe_shares(source)) is None:
        return None
    shares, fits = found
    view = {"titles": TITLES, "fits": fits, "shares": leading_shares(shares, _ROWS)}
    table = shares.rename_axis("feature").melt(
        ignore_index=False, var_name="measure", value_name="share"
    )
    table["r_squared"] = table["measure"].map(lambda name: fits[name].score)
    table["grade"] = table["measure"].map(lambda name: fits[name].grade)
    return Part("Tunny's measures", "recipe.html", view, table.reset_index(), "tunny")
