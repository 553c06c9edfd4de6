"""What a reader should know before trusting the ranking, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from whatmatters.arrays import Array
from whatmatters.data.sample import Sample
from whatmatters.diagnostics.calibration import miscalibrated
from whatmatters.diagnostics.evidence import (
    GROUPED,
    STRONG,
    TOO_FEW,
    has_skill,
    leading,
    nouns,
    only_together,
    pairs,
    ranking,
    related,
    rival,
    weighty_groups,
)
from whatmatters.diagnostics.extrapolation import causes, extrapolation
from whatmatters.diagnostics.failures import failures
from whatmatters.diagnostics.leaks import leaks
from whatmatters.importance.judging import order_in_doubt
from whatmatters.results.findings import Finding, Findings
from whatmatters.results.importance import Importance
from whatmatters.source import Source, remembered
from whatmatters.statistics.intervals import ESTABLISHED
from whatmatters.text import by_option, listed, number, percent, quoted

_ENOUGH_ROWS, _ENOUGH_IN_CLASS, _ENOUGH_CLUSTERS = 100, 10, 20
_NEAR_EXACT = 0.95  # an R² beyond which more rows have little left to show
_MEMORISED = 0.05  # of the largest importance on the training rows
_TWINS = 0.95  # an association beyond which an interaction rests only on made-up rows
_SEVERITIES = ("high", "medium", "low")
_SPELT_OUT = 5  # members of a group
_WAIT = "Resolve the suspected leak first, since it distorts every other feature's score."


@remembered
def findings(source: Source) -> Findings:
    """What to know before trusting the ranking, each with its evidence and a next step.

    The kinds are ``low_fit``, ``few_rows``, ``leak``, ``miscalibrated``, ``training_rows``,
    ``memorised``, ``correlated``, ``aliased``, ``interaction``, ``extrapolation``,
    ``dependent_rows``, ``responses``, ``outliers`` and ``failures``. ``low_fit`` and ``leak`` need
    y, ``memorised`` needs ``train``, and ``failures`` a study.
    While a leak is suspected, no advice is given to leave out any other feature.

    Returns
    -------
    Findings
        With the columns kind, features (a list), severity (``"high"``, ``"medium"`` or
        ``"low"``), message and advice, the most serious first.
    """
    leak = list(leaks(source))
    told = {finding.kind for finding in source.screening.findings}  # the source knows the cause
    off, low_fit = list(miscalibrated(source)), list(_low_fit(source))
    changed = causes(source, bool(off), bool(low_fit))
    suspects = [name for one in changed if one.severity == "high" for name in one.features]
    found = [
        *order_in_doubt(source, ranking(source)),
        *leak,
        *changed,
        *source.screening.findings,
        *failures(source),
        *(miscalibrated(source, suspects) if suspects else off),
        *(usual for usual in (*low_fit, *_few_rows(source)) if usual.kind not in told),
        *_memorised(source, bool(leak), changed),
    ]
    found += _related_inputs(source, bool(leak), [])
    if has_skill(source):
        found += _interactions(source)
        # A plan was laid out to say what happens between its runs.
        found += () if source.origin.complete_design else extrapolation(source)
    found.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    wide = f"Groups were sought among the {GROUPED} most important features."
    return Findings(
        table=pd.DataFrame(found, columns=Finding._fields),
        fit=source.fit,
        notes=(wide,) * (len(source.features) > GROUPED),
    )


def findings_beside(source: Source, ranked: Importance) -> pd.DataFrame:
    """Their table, without the advice to group what this ranking has grouped already."""
    table = findings(source).table
    if not ranked.groups:
        return table
    judged = [set(members) for members in ranked.groups.values()]
    found = [Finding(*row) for row in table[table["kind"] != "correlated"].to_numpy()]
    found += _related_inputs(source, "leak" in set(table["kind"]), judged)
    found.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    return pd.DataFrame(found, columns=Finding._fields)


def _low_fit(source: Source) -> Iterator[Finding]:
    if (fit := source.fit) is None or fit.grade != "low":
        return
    rows, column = nouns(source)
    result = f"removes only {percent(fit.score)} of the error of"
    message = (
        f"The model {result if fit.score > 0 else 'does not beat'} {rival(fit)}, so a {column} "
        "that scores nothing here may still matter."
    )
    # Most of a wage or a default is chance. That undermines the ranking only if nothing shows.
    is_sound = fit.score > 0 and ranking(source)["verdict"].isin(ESTABLISHED).any()
    if source.origin.complete_design:
        advice = (
            "The verdicts allow for that. Try wider ranges, other factors or a finer measurement."
        )
    elif is_sound:
        advice = "That is usual for a noisy outcome, and the verdicts and intervals allow for it."
    else:
        advice = (
            f"Treat the ranking as a hint. Add more {rows}, or inputs that say more about the "
            "outcome."
        )
    advice += f" The {fit.measure} is {number(fit.score, 2)} on {fit.n_rows:,} {rows}."
    yield Finding("low_fit", [], "low" if is_sound else "high", message, advice)


def _few_rows(source: Source) -> Iterator[Finding]:
    is_table = source.origin.is_surrogate and source.study is None
    near_exact = is_table and source.fit is not None and source.fit.score >= _NEAR_EXACT
    if source.origin.complete_design or (near_exact and not source.is_classifier):
        return
    rows, target = nouns(source)[0], source.targets[0]
    n_rows = len(source.data) if source.fit is None else source.fit.n_rows
    clusters, classes = map(np.concatenate, zip(*source.data.map(_labels, None), strict=True))
    more = f"Collect more {rows}. Until then, read 'unclear' as 'not known', not as 'no effect'."
    if n_rows < _ENOUGH_ROWS:
        counted = f"{n_rows} {rows[:-1] if n_rows == 1 else rows}"
        message = f"With only {counted} to judge by, small effects cannot show."
        yield Finding("few_rows", [], "high" if n_rows < TOO_FEW else "medium", message, more)
    elif 0 < (count := len(np.unique(clusters))) < _ENOUGH_CLUSTERS:
        message = f"The {rows} come from only {count} clusters, so the intervals are rough."
        yield Finding("few_rows", [], "medium", message, f"Collect {rows} from more clusters.")
    elif target.classes and len(classes):
        counts = np.bincount(classes.astype(int), minlength=len(target.classes))
        if rare := [target.classes[k] for k in np.flatnonzero(counts < _ENOUGH_IN_CLASS)]:
            message = (
                f"Fewer than {_ENOUGH_IN_CLASS} {rows} have the outcome {listed(rare)}, so little "
                "is known about what predicts it."
            )
            yield Finding("few_rows", [], "medium", message, f"Collect more such {rows}.")
    if source.fit is not None and n_rows >= _ENOUGH_ROWS:
        top = ranking(source)
        if thin := top["feature"][top["few_rows"] & (top["share"] > 0.05)].tolist():
            yield Finding(
                "few_rows",
                thin,
                "low",
                f"A handful of the {n_rows:,} {rows} carry the score of {listed(thin)}, so it is "
                "less certain than its interval says.",
                f"Check the {rows} with extreme or rare values for mistakes, and collect more.",
            )


def _labels(_: None, piece: Sample) -> tuple[Array, Array]:
    """The distinct clusters, and the first target."""
    clusters = np.empty(0, int) if piece.cluster is None else np.unique(piece.cluster)
    return clusters, np.empty(0) if piece.y is None else piece.y[0]


def _memorised(source: Source, leak: bool, changed: list[Finding]) -> Iterator[Finding]:
    """A column that has `changed` loses its score for that reason, and may spoil the others'."""
    is_spoilt = any(one.severity == "high" for one in changed)
    if is_spoilt or "train_importance" not in (table := ranking(source)):
        return
    seen = table["train_importance"]
    fell = (seen > table["high"]) & (seen > 2 * table["importance"])
    fell &= ~table["feature"].isin([name for one in changed for name in one.features])
    table = table[fell & (seen > _MEMORISED * seen.max()) & ~table["verdict"].isin(ESTABLISHED)]
    if table.empty:
        return
    table = table.sort_values("train_importance", ascending=False)
    names, worst = table["feature"].tolist(), table.iloc[0]
    them = "them" if len(names) > 1 else "it"
    advice = (
        _WAIT if leak else f"Try a simpler model, or leave {them} out, and compare on new rows."
    )
    yield Finding(
        "memorised",
        names,
        "medium",
        f"The model has memorised {listed(names)}: it gains by {them} on the training rows, but "
        "on new ones the gain could be chance.",
        f"{advice} {quoted(names[0])} scores {number(worst['train_importance'], 2)} on the "
        f"training rows, and {number(worst['importance'], 2)} on new ones.",
    )


def _related_inputs(source: Source, leak: bool, judged: list[set[str]]) -> list[Finding]:
    def is_open(members: list[str]) -> bool:
        return not any(own.issuperset(members) for own in judged)

    groups = [group for group in weighty_groups(source) if is_open(group[0])]
    found = list(_correlated(source, groups, leak))
    if not has_skill(source):
        return [one for one in found if one.severity == "high"]
    return found + [one for one in _switched(source) if is_open(one.features)]


def _correlated(
    source: Source, groups: list[tuple[list[str], float, float]], leak: bool
) -> Iterator[Finding]:
    """One finding for all the groups. It is grave if a group's effect shows in no member."""
    if not groups:
        return
    (members, association, share), others = groups[0], [members for members, *_ in groups[1:]]
    message = (
        f"{listed(members)} go together ({association:.2f} on a scale from 0 to 1), so they can "
        "stand in for each other and share the credit."
    )
    if others:
        message += f" So do {'; '.join(listed(own, 3) for own in others[:_SPELT_OUT])}"
        message += f"; and {len(others) - _SPELT_OUT} more groups." if others[_SPELT_OUT:] else "."
    if hidden := [own for own in only_together(source) if own in (members, *others)]:
        message += f" {listed(hidden[0])} matter as a group, although none is established alone."
    if hidden[1:]:
        message += (
            f" The same holds for {'; '.join(listed(own, 3) for own in hidden[1:_SPELT_OUT])}."
        )
    yield Finding(
        "correlated",
        [name for own in (members, *others) for name in own],
        "high" if hidden else "medium" if share > 0.1 else "low",
        message,
        _as_one(members, bool(others or members[_SPELT_OUT:])) + f" {_WAIT}" * leak,
    )


def _as_one(members: list[str], automatic: bool = False) -> str:
    """Each group is named after its members, so that several suggestions can be used together."""
    first, *rest = members
    label = f"{first}+{f'{len(rest)}_more' if rest[1:] else rest[0]}".replace("=", " ")
    typed = ",".join(f'"{name}"' if "," in name else name for name in members)
    how = by_option("--group", "auto" if automatic else f"{label}={typed}")
    return f"Judge them as one group{how}, not by their separate ranks."


def _switched(source: Source) -> Iterator[Finding]:
    """Conditional parameters, which go with their parents by being in use or not."""
    conditions = source.study.conditions if source.study else {}
    for name in [name for name in leading(source, 3) if name in conditions]:
        parents = sorted(conditions[name].parents)
        yield Finding(
            "correlated",
            [name, *parents],
            "low",
            f"{quoted(name)} is in use only for some values of {listed(parents)}, so they can "
            "share the credit.",
            _as_one(_family(name, {child: own.parents for child, own in conditions.items()})),
        )


def _family(name: str, parents: Mapping[str, Iterable[str]]) -> list[str]:
    """All that conditions tie to a parameter, since a parent can be in only one group."""
    family = {name}
    for _ in parents:
        for child, own in parents.items():
            if family & (tied := {child, *own}):
                family |= tied
    return sorted(family)


def _interactions(source: Source) -> Iterator[Finding]:
    table = pairs(source)
    twins = related(source).table.query("association > @_TWINS").set_index("feature")["group"]
    strong = table[table["share"] >= STRONG].itertuples()
    for pair in [p for p in strong if twins.get(p.feature, 0) != twins.get(p.other, 1)][:3]:
        yield Finding(
            "interaction",
            [pair.feature, pair.other],
            "medium" if pair.share > 3 * STRONG else "low",
            f"In the model, the effect of {quoted(pair.feature)} depends on {quoted(pair.other)}: "
            f"their interplay is about {min(pair.share, 1):.0%} of the predictions' variation.",
            "Look at the two together, since each one's own curve is an average of unlike cases.",
        )
