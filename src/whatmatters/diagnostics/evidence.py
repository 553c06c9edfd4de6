"""Results that both the findings and the page use, each bounded and computed once."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.importance.groups import all_groups, feature_groups
from whatmatters.importance.permutation import usual_importance
from whatmatters.importance.variance import variance_importance
from whatmatters.results import importance
from whatmatters.results.importance import FeatureGroups
from whatmatters.source import Source, remembered
from whatmatters.statistics.verdicts import ESTABLISHED

TOO_FEW = 30  # rows
GROUPED = 300  # leading features among which groups are sought
_ROWS = 5000  # read by the checks on the data


@remembered
def ranking(source: Source) -> pd.DataFrame:
    """feature, importance, low, high, share and verdict, the most important first.

    Without y there is no loss, so it is the share of the predictions' variance, and a feature is
    only ``"used"`` or ``"unused"``.
    """
    if source.fit is not None:
        return usual_importance(source).table
    n_points = int(np.clip((1 << 15) // len(source.features), 64, 1024))
    shares = variance_importance(source, n_points=n_points).table.groupby("feature")
    total, low, high = shares[["total", "total_low", "total_high"]].mean().to_numpy().T
    verdict = np.where(total > 0, "used", "unused")
    return importance.ranking(list(shares.groups), total, low=low, high=high, verdict=verdict)


def leading(source: Source, count: int) -> list[str]:
    """The most important features that the model uses, those with an established effect first."""
    table = ranking(source).query("verdict != 'unused'")
    table = table.sort_values(
        "verdict", key=lambda verdict: ~verdict.isin(ESTABLISHED), kind="stable"
    )
    return table["feature"].head(count).tolist()


def has_skill(source: Source) -> bool:
    """False for a surrogate that has learnt nothing, or from too little to tell it from noise."""
    if (
        (fit := source.fit) is None
        or not source.origin.is_surrogate
        or source.origin.complete_design
    ):
        return True
    learnt = fit.score > 0 and len(source.data) >= TOO_FEW
    return learnt or bool(ranking(source)["verdict"].isin(ESTABLISHED).any())


@remembered
def some_rows(source: Source) -> Sample:
    return source.data.draw(_ROWS, source.seed)


def some_columns(source: Source, names: list[str]) -> list[pd.Series]:
    return [some_rows(source).column(source.features.index(name)) for name in names]


@remembered
def related(source: Source) -> FeatureGroups:
    if len(source.features) <= GROUPED:
        return all_groups(source)
    return feature_groups(source, features=ranking(source)["feature"].head(GROUPED))


def nouns(source: Source) -> tuple[str, str]:
    """What the rows and a column are called."""
    return ("rows", "feature") if source.study is None else ("trials", "parameter")


def weighty_groups(source: Source) -> list[tuple[list[str], float, float]]:
    """Members (the most important first), their association and their share, largest first."""
    table = ranking(source).merge(related(source).table, on="feature")
    groups = [
        (rows["feature"].tolist(), rows["association"].iloc[0], rows["share"].sum())
        for _, rows in table.groupby("group", sort=False)
        if (rows["verdict"] != "unused").any()
    ]
    return sorted(groups, key=lambda group: -group[2])
