"""Results that both the findings and the page use, each bounded and computed once."""

from __future__ import annotations

import copy

import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.effects.interactions import interactions
from whatmatters.importance.compare import shuffled
from whatmatters.importance.groups import feature_groups
from whatmatters.results.groups import FeatureGroups
from whatmatters.subject import Part, Subject

TOO_FEW = 30  # rows
GROUPED = 300  # leading features among which groups are sought
_ROWS = 5000  # read by the checks on the data
_PAIRED = 6  # leading features whose interactions are measured
_PAIR_ROWS = 500  # the cost is the square of this


def ranking(subject: Subject) -> pd.DataFrame:
    """feature, importance, low, high, share and verdict, the most important first.

    Without y there is no loss, so it is the share of the predictions' variance, and a feature is
    only ``"used"`` or ``"unused"``.
    """
    if subject.fit is not None:
        return shuffled(subject).table
    return subject.remember("ranking by variance", lambda: _by_variance(subject))


def _by_variance(subject: Subject) -> pd.DataFrame:
    from whatmatters.importance.variance import variance_importance
    from whatmatters.results import importance

    n_points = int(np.clip((1 << 15) // len(subject.features), 64, 1024))
    shares = variance_importance(subject, n_points=n_points).table.groupby("feature")
    total, low, high = shares[["total", "total_low", "total_high"]].mean().to_numpy().T
    verdict = np.where(total > 0, "used", "unused")
    return importance.ranking(list(shares.groups), total, low=low, high=high, verdict=verdict)


def leading(subject: Subject, count: int) -> list[str]:
    """The most important features that the model uses, those with an established effect first."""
    table = ranking(subject).query("verdict != 'unused'")
    table = table.sort_values("verdict", key=lambda verdict: verdict != "matters", kind="stable")
    return table["feature"].head(count).tolist()


def has_skill(subject: Subject) -> bool:
    """False for a surrogate that has learnt nothing, or from too little to tell it from noise."""
    if (fit := subject.fit) is None or not (subject.cross_fitted or subject.recipe):
        return True
    learnt = fit.score > 0 and len(subject.whole.sample) >= TOO_FEW
    return learnt or bool((ranking(subject)["verdict"] == "matters").any())


def sampled(subject: Subject, n_rows: int) -> Subject:
    """The same models on at most `n_rows` rows. It keeps the fit and the results so far."""
    if len(subject.whole.sample) <= n_rows:
        return subject

    def cut(parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(
            Part(p.engine, p.sample.draw(n_rows // len(parts), subject.seed)) for p in parts
        )

    small = copy.copy(subject)
    vars(small).update(fit=subject.fit, _results=dict(vars(subject).get("_results", {})))
    (small.whole,), small.held_out = cut((subject.whole,)), cut(subject.held_out)
    small.ranked = cut(subject.ranked)
    return small


def pairs(subject: Subject) -> pd.DataFrame:
    """The leading features' interactions, each pair at its strongest output.

    `share` is the interaction's variance as a part of the prediction's.
    """
    return subject.remember("leading pairs", lambda: _pairs(subject))


def _pairs(subject: Subject) -> pd.DataFrame:
    features = leading(subject, _PAIRED)
    if len(features) < 2:
        return pd.DataFrame(columns=["feature", "other", "output", "h2", "strength", "share"])
    engine = subject.whole.engine
    small = sampled(subject, engine.afford(_PAIR_ROWS))
    table = interactions(small, features=features).table
    spread = engine.predict(small.whole.sample.table, "raw").var(axis=1)
    # Classes share a scale, so a rare one's wobble is set against the liveliest.
    spread = np.maximum(spread, spread.max() * engine.predictor.is_classifier)
    variance = table["output"].map(dict(zip(engine.predictor.outputs("raw"), spread, strict=True)))
    table["share"] = (table["strength"] ** 2 / variance.astype(float)).fillna(0)
    table = table.sort_values("share", ascending=False, kind="stable")
    return table.drop_duplicates(["feature", "other"], ignore_index=True)


def some_rows(subject: Subject) -> Sample:
    return subject.remember("rows to check", lambda: subject.whole.sample.draw(_ROWS, subject.seed))


def some_columns(subject: Subject, names: list[str]) -> list[pd.Series]:
    return [some_rows(subject).column(subject.features.index(name)) for name in names]


def related(subject: Subject) -> FeatureGroups:
    if len(subject.features) <= GROUPED:
        return subject.remember("feature_groups", lambda: feature_groups(subject))
    features = ranking(subject)["feature"].head(GROUPED)
    return subject.remember("leading groups", lambda: feature_groups(subject, features=features))


def weighty_groups(subject: Subject) -> list[tuple[list[str], float, float]]:
    """Members (the most important first), their association and their share, largest first."""
    table = ranking(subject).merge(related(subject).table, on="feature")
    groups = [
        (rows["feature"].tolist(), rows["association"].iloc[0], rows["share"].sum())
        for _, rows in table.groupby("group", sort=False)
        if (rows["verdict"] != "unused").any()
    ]
    return sorted(groups, key=lambda group: -group[2])
