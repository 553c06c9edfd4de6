"""What the page and the terminal say of a fit, a ranking and a contrast. It holds no HTML."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.curves import Axis, Curve
from whatmatters.diagnostics.evidence import has_skill, nouns, rival
from whatmatters.effects.contrasts import Contrast
from whatmatters.results.base import Fit
from whatmatters.source import Source
from whatmatters.statistics import intervals
from whatmatters.text import (
    digits_for,
    listed,
    number,
    percent,
    printable,
    quoted,
    rounded,
    to_places,
    value_text,
    value_texts,
    with_commas,
)

ESTABLISHED = (*intervals.ESTABLISHED, "used")
_OPEN = 6  # rows of a ranking
PROVISIONAL = "Provisional: it matters if the rows are independent, and not as a series."
FOLDS = (
    "more with a smaller effect",
    "with no established effect",
    "that the model uses, with no established gain",
    "that the model does not use",
)
_VERDICTS = {
    "unclear": "Unclear: these data cannot tell its effect from none.",
    "negligible": "Negligible: too small to matter to this model.",
    "unused": "Unused: it changes no prediction.",
    "harmful": "Harmful: the model predicts better without it.",
}
_OF_A_MODEL = {
    "unclear": "Unclear: these data cannot tell whether the model predicts better for it.",
    "negligible": "Negligible: the model predicts about as well when it is shuffled.",
}


def are_taken_as_new(source: Source) -> bool:
    """Whether nothing proves that the model has not seen the rows, nor shows that it has."""
    origin = source.origin
    is_known = origin.is_surrogate or origin.cross_fitted or origin.is_out_of_bag
    return source.held_out and not is_known and source.train is None


def trust_sentence(source: Source, ranked: pd.DataFrame, found: pd.DataFrame) -> str:
    """Whether to act on the ranking. It claims no more than the verdicts, and so no order."""
    rows, column = nouns(source)
    # That trials fail is a result, and no reason to doubt the others.
    doubts = set(found["severity"][found["kind"] != "failures"])
    names = ranked["feature"][ranked["verdict"] == "matters"].tolist()
    if source.fit is None:
        return "This shows what the model responds to, and not whether it is right."
    if not has_skill(source):
        return f"These {rows} do not show what matters."
    if "high" in doubts or not source.held_out:
        return "Do not rely on this result until you have weighed the warnings below."
    if not names and source.fit.low > 0:
        return f"The {column}s matter as a whole, but these {rows} do not settle which of them do."
    if not names:
        return f"These {rows} do not show what matters."
    said = f"You can trust that {listed(names, 3)} {'matter' if names[1:] else 'matters'} here"
    said += f", if the model was not trained on these {rows}" * are_taken_as_new(source)
    said += ", though much is left unexplained" * (source.fit.grade == "low")
    return said + (". Mind the cautions below." if "medium" in doubts else ".")


def written_out(text: str) -> str:
    """'0.00008' for '8e-05', down to 12 places. What is quoted or in a word is left alone."""
    small = r"(?<![\w.'])\d(\.\d+)?e-(0[5-9]|1[0-2])(?![\w'])"
    return re.sub(small, lambda found: f"{Decimal(found[0]):f}", text)


def by_reader(notes: Sequence[str]) -> tuple[str, str]:
    """The sentences for anyone, and those that name an option, as `text.option` spells one."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", " ".join(notes))
    options = [one for one in sentences if re.search(r"[ (](--[a-z]|[a-z_]+=)", one)]
    return " ".join(one for one in sentences if one not in options), " ".join(options)


def fit_sentence(source: Source, fit: Fit | None) -> str:
    """Whether the model beats a guess, by how much, and on how many rows."""
    rows = nouns(source)[0]
    if fit is None:
        return (
            f"No true values came with these {len(source.data):,} {rows}, so the model's "
            "accuracy is unknown."
        )
    where = f"on {fit.n_rows:,} {rows}"
    if are_taken_as_new(source):
        where += " that are assumed to be new to it"
    else:
        where += ", each predicted unseen" if source.held_out else " that it has already seen"
    if not fit.score > 0:
        return f"The model does no better than {rival(fit)}, {where}."
    gain = (
        "over 99%" if fit.score > 0.99 else "under 1%" if fit.score < 0.01 else f"{fit.score:.0%}"
    )
    return f"The model has {gain} less error than {rival(fit)}, {where}."


def fit_detail(fit: Fit) -> str:
    """The exact score, and where the grades begin."""
    good, fair = (number(cut, 2) for cut in fit.skill.cuts)
    score = f"{fit.score:.3f}"
    return (
        f"The {fit.measure} is {score}: the share of the "
        f"{fit.skill.error} of {fit.skill.rival} that the model removes. "
        f"The fit is good from {good}, fair from {fair}, and low below that."
    )


def nothing_ranked(source: Source) -> str:
    """For a model that has no skill."""
    why = f"there are too few {nouns(source)[0]}, or the outcome is too noisy"
    return f"Nothing is ranked: {why}, to tell what matters."


def as_shares(table: pd.DataFrame) -> pd.DataFrame:
    """importance, low and high over the sum of the positive importances, up to 1 in size."""
    total = table["importance"].clip(lower=0).sum()
    return (table[["importance", "low", "high"]] / (total or np.inf)).clip(-1, 1)


def share_texts(table: pd.DataFrame) -> list[list[str]]:
    """Each row's share and the ends of its interval, which are left out where it has none."""
    return [
        rounded(share, low, high, as_percent=True)[: 3 if low < high else 1]
        for share, low, high in as_shares(table).to_numpy(float)
    ]


def on_training_rows(table: pd.DataFrame) -> list[str]:
    """Each row's importance there; none unless those rows were given."""
    return [rounded(value, np.nan, np.nan)[0] for value in table.get("train_importance", ())]


def n_open(table: pd.DataFrame) -> int:
    """How many rows are unfolded: down to the last established of the first few, or the first."""
    places = np.flatnonzero(table["verdict"].isin(ESTABLISHED))
    return int(places[places <= max(_OPEN - 1, places[0])][-1]) + 1 if len(places) else 0


def fold_of(source: Source, verdict: str) -> str:
    """Of the user's model, that it uses a feature and that it gains by it are two facts."""
    if verdict in ESTABLISHED:
        return FOLDS[0]
    return FOLDS[1 if source.origin.is_surrogate else 3 if verdict == "unused" else 2]


def why_not(source: Source, row: Any) -> str:
    """Why a row of a ranking is not established, above all where its interval is clear of 0."""
    verdict, column = row["verdict"], nouns(source)[1]
    if verdict == "negligible" and (row["low"] > 0 or row["high"] < 0):
        return "Negligible: the interval excludes 0, but is under 1% of what the model gains."
    if verdict != "unclear" or not (row["low"] > 0 or row["high"] < 0):
        said = _VERDICTS if source.origin.is_surrogate else _VERDICTS | _OF_A_MODEL
        return said.get(verdict, said["unclear"])
    if "p_value" not in row:  # a measure with no test of its own
        why = "shuffling does not show that it helps to predict"
    elif not source.held_out:
        why = "the model has seen these rows, and may only remember them"
    else:
        many = f" among {len(source.features):,} {column}s" * (len(source.features) > 1)
        why = f"too narrowly to rule out chance{many}"
    return f"Unclear: the interval excludes 0, but {why}."


def contrast_words(curve: Curve, found: Contrast, as_percent: bool) -> tuple[str, str]:
    """'age is 60 rather than 20', and '49% rather than 23% (20 to 32 points more)'."""
    pair = [found.to, found.start]
    one, other = labels(curve.axis, pair)
    size, margin = abs(found.change), found.margin
    ends = [*curve.effect[0, found.output, pair], *found.ends(as_percent)]
    then, before, low, high = amounts(ends, size, margin, as_percent)
    unit, way = ("%", " points") if as_percent else ("", ""), "more" if found.change > 0 else "less"
    span = f"{low} to {high}{unit[1]}" if margin < size else "unclear how much"
    return (
        f"{printable(curve.axis.name, 60)} is {one} rather than {other}",
        f"{then}{unit[0]} rather than {before}{unit[0]}" + f" ({span} {way})" * (low != high),
    )


def labels(axis: Axis, points: Any = slice(None)) -> list[str]:
    """The values at some points, with digits enough to place them on the axis."""
    return value_texts(axis.values[points], digits=digits_for(axis.keys, 3))


def amounts(values: list[float], size: float, margin: float, as_percent: bool) -> list[str]:
    """Numbers with the digits that a difference of this size and margin supports."""
    factor = 100 if as_percent else 1
    places = -math.floor(math.log10(factor * max(margin / 3, size / 10)))
    places, texts = max(places, 0) if as_percent else places, []
    for value in (factor * float(value) for value in values):
        small = float(f"{value:.1g}") if abs(value) > 10.0**-places / 20 else 0
        texts.append(with_commas(number(to_places(value, places) or small, 14)))
    return texts


def short_texts(values: Any, as_percent: bool, span: float = 0) -> np.ndarray:
    """Values to set side by side: all to one decimal place, at which their spread shows.

    `span` is that of the chart, which makes a much smaller spread not worth showing.
    """
    values = np.asarray(values, float)
    spread = max(np.ptp(values), span / 3) if np.isfinite(values).all() else 0
    if not spread > 1e-9 * np.abs(values).max():
        return exact_texts(values, as_percent)
    size = max(spread, 0.01) * 2 if as_percent else spread / 3
    texts = amounts(list(values.flat), size, 0, as_percent)
    return np.reshape([text + "%" * as_percent for text in texts], values.shape)


def exact_texts(values: Any, as_percent: bool) -> np.ndarray:
    """Values to read off a curve: four digits, or more where they differ only in later ones."""
    values = np.asarray(values, float)
    digits = digits_for(values.flat, 4)
    texts = [percent(v, digits - 1) if as_percent else number(v, digits) for v in values.flat]
    return np.reshape([*map(with_commas, texts)], values.shape)


def rows_used(source: Source, count: int) -> str:
    """'all 300 rows', or '500 random rows of 2,000'."""
    rows, every = nouns(source)[0], len(source.data)
    return f"{count:,} random {rows} of {every:,}" if count < every else f"all {every:,} {rows}"


def predicted(source: Source, output: Any) -> str:
    """What a curve's height is."""
    predictor = source.engine.predictor
    if not predictor.is_classifier:
        return f"predicted {value_text(output)}"
    what = "predicted probability" if predictor.has_probabilities else "predicted share"
    target, *others = predictor.targets
    if others or target.name == "y":
        return f"{what} of class {quoted(output)}"
    return f"{what} of {value_text(target.name)} = {value_text(output)}"
