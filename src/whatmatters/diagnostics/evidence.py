"""Results that both the findings and the page use, each bounded and computed once."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.effects.interactions import unadded_shares
from whatmatters.effects.question import OutputScale, make_scale
from whatmatters.importance.groups import all_groups, feature_groups
from whatmatters.importance.permutation import permutation_importance, usual_importance
from whatmatters.importance.variance import variance_importance
from whatmatters.results import importance
from whatmatters.results.base import Fit
from whatmatters.results.importance import FeatureGroups
from whatmatters.source import Source, remembered
from whatmatters.statistics.held_out import gather
from whatmatters.statistics.intervals import ESTABLISHED

TOO_FEW = 30  # rows
GROUPED = 300  # leading features among which groups are sought
_ROWS = 5000  # read by the checks on the data
WEAK, STRONG = 0.01, 0.05  # of the prediction's variance
_PAIRED = 6  # leading features whose interactions are measured
_PAIR_ROWS = 500  # the cost is the square of this
_RIVALS = {
    "a constant guess": "always giving the same answer",
    "each fold's constant guess": "giving the same answer throughout each period",
}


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


def rival(fit: Fit) -> str:
    """What the model is set against, in everyday words."""
    return _RIVALS.get(fit.skill.rival, fit.skill.rival)


def weighty_groups(source: Source) -> list[tuple[list[str], float, float]]:
    """Members (the most important first), their association and their share, largest first."""
    table = ranking(source).merge(related(source).table, on="feature")
    groups = [
        (rows["feature"].tolist(), rows["association"].iloc[0], rows["share"].sum())
        for _, rows in table.groupby("group", sort=False)
        if (rows["verdict"] != "unused").any()
    ]
    return sorted(groups, key=lambda group: -group[2])


@remembered
def only_together(source: Source) -> list[list[str]]:
    """The groups that are established although none of their members is.

    A table's tests ask what a feature adds to the others, which for near copies is nothing.
    """
    if not (source.origin.is_surrogate and source.origin.cross_fitted):
        return []
    verdict = ranking(source).set_index("feature")["verdict"]
    groups = (members for members, *_ in weighty_groups(source))
    asked = {f"{own}": own for own in groups if not verdict[own].isin(ESTABLISHED).any()}
    if not asked:
        return []
    table = permutation_importance(source, groups=asked).table
    found = table["feature"][table["verdict"].isin(ESTABLISHED) & table["feature"].isin(asked)]
    return [asked[name] for name in found]


@remembered
def pairs(source: Source) -> pd.DataFrame:
    """feature, other, output, share (of the prediction's variance) and its scale, largest first.

    Friedman's H also counts two things that are no interaction, and these are taken out. Where
    features go together, trees that have learnt an exact sum stop adding up in the corners that
    hold no data. And a sum on one scale is none on another.
    """
    names, table = leading(source, _PAIRED), ranking(source)
    if source.fit is not None:  # an interaction with noise is noise
        real = set(table["feature"][table["low"] > 0])
        names = [name for name in names if name in real]
    if len(names) < 2:
        return pd.DataFrame(columns=["feature", "other", "output", "share", "scale"])
    named = np.array(list(combinations(names, 2)), object)
    columns = [(source.features.index(a), source.features.index(b)) for a, b in named]
    rows = source.data.draw(source.engine.affordable_rows(_PAIR_ROWS), source.seed)
    raw = make_scale(source, "raw")
    which, share, left = unadded_shares(source, rows, columns, raw)
    own, other = _scales(source, rows)
    scales = np.full(len(share), own, object)
    if len(strong := np.flatnonzero(share >= WEAK)) and other:
        there = unadded_shares(source, rows, [columns[p] for p in strong], other)[2]
        is_less = there < np.minimum(left[strong], share[strong] / 2)
        scales[strong[is_less]] = "log-odds" if other.name == "logit" else other.name
        left[strong] = np.minimum(left[strong], there)
    share = np.where(left < share / 2, left, share)  # a little is always fitted by chance
    outputs = [raw.outputs[k] for k in which]
    found = {"feature": named[:, 0], "other": named[:, 1], "output": outputs, "share": share}
    table = pd.DataFrame(found).assign(scale=scales)
    return table.sort_values("share", ascending=False, kind="stable")


def _scales(source: Source, rows: Sample) -> tuple[str, OutputScale | None]:
    """What the raw scale is called, and any other on which the effects might add up."""
    engine = source.engine
    other = make_scale(source, "logit" if engine.predictor.has_probabilities else "response")
    if other.source == "raw":
        return "log-odds", None
    response, raw = (engine.predict(rows.table, name) for name in ("response", "raw"))
    if np.array_equal(response, raw):
        return "response", other if other.transform else None
    is_log = engine.predictor.objective.link == "log"
    return source.origin.transform or ("log" if is_log else "raw"), other


class Predictions(NamedTuple):
    truth: Floats  # (targets, rows); a class is its position
    predicted: Floats  # (outputs, rows), on the response's scale
    weight: Floats


def judged_predictions(source: Source, n_rows: int) -> Predictions:
    """Of about `n_rows` random rows, each by the model that is judged on it."""
    whole = sum(len(fold.data) for fold in source.models.scored)
    parts = [
        (fold.engine, fold.data.draw(max(1, len(fold.data) * n_rows // whole), source.seed))
        for fold in source.models.scored
    ]
    truth, weight, _, predicted = gather(parts, "response", source.seed)
    counts = weight > 0
    return Predictions(truth[:, counts], predicted[:, counts], weight[counts])
