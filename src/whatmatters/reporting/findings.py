"""What a reader should know before trusting the ranking, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.importance.groups import feature_groups
from whatmatters.reporting import coverage, leaks
from whatmatters.reporting.shared import has_skill, leading, pairs, ranking
from whatmatters.reporting.words import listed, nouns, number, percent, quoted
from whatmatters.results.findings import Findings
from whatmatters.results.groups import FeatureGroups
from whatmatters.subject import Subject

_ROWS = 5000  # read by the checks on the data
_GROUPED = 300  # leading features among which groups are sought
_SUSPECTS = 8  # leading features that are checked for a leak or for unseen values
_ENOUGH_ROWS, _ENOUGH_IN_CLASS, _ENOUGH_CLUSTERS = 100, 10, 20
_MEMORISED = 0.05  # of the largest importance on the training rows
_STRONG = 0.05  # of the prediction's variance
_UNSEEN, _IMPOSSIBLE = 0.05, 0.3  # of the rows
_SEVERITIES = ("high", "medium", "low")
_WAIT = "Settle the suspected leak first, since it distorts every other feature's score."


class Finding(NamedTuple):
    kind: str
    features: list[str]
    severity: str
    message: str
    advice: str


def findings(subject: Subject) -> Findings:
    """What to know before trusting the ranking, each with its evidence and a next step.

    The kinds are ``low_fit``, ``few_rows``, ``leak``, ``memorised``, ``correlated``,
    ``interaction`` and ``extrapolation``. ``low_fit`` and ``leak`` need y, and ``memorised`` needs
    ``train``. While a leak is suspected, no advice is given to leave out any other feature.

    Returns
    -------
    Findings
        With the columns kind, features (a list), severity (``"high"``, ``"medium"`` or
        ``"low"``), message and advice, the most serious first.
    """
    return subject.remember("all findings", lambda: _gather(subject))


def _gather(subject: Subject) -> Findings:
    leak = list(_leaks(subject))
    found = [*leak, *_low_fit(subject), *_few_rows(subject), *_memorised(subject, bool(leak))]
    if has_skill(subject):
        found += [*_correlated(subject, bool(leak)), *_interactions(subject)]
        found += [*_unseen(subject), *_impossible(subject), *_crowded(subject)]
    found.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    wide = f"Groups were sought among the {_GROUPED} most important features."
    return Findings(
        table=pd.DataFrame(found, columns=Finding._fields),
        fit=subject.fit,
        notes=(wide,) * (len(subject.features) > _GROUPED),
    )


def _columns(subject: Subject, names: list[str]) -> list[pd.Series]:
    sample = subject.whole.sample.draw(_ROWS, subject.seed)
    return [sample.column(subject.features.index(name)) for name in names]


def _leaks(subject: Subject) -> Iterator[Finding]:
    # A study's parameters are set before its outcome is known, so they cannot leak it.
    if subject.fit is None or subject.study or len(subject.whole.sample) < leaks.MIN_ROWS:
        return
    names, truth = leading(subject, _SUSPECTS), subject.whole.sample.draw(_ROWS, subject.seed).y
    assert truth is not None
    columns, told = _columns(subject, names), set()
    for target, y in zip(subject.held_out[0].engine.predictor.targets, truth, strict=True):
        if not names or np.ptp(y) == 0:
            continue
        alone = leaks.give_away(columns, y, target.classes is not None)
        terms = [] if target.classes else leaks.formula(columns, y)
        suspects = [names[j] for j in sorted({*alone, *terms})]
        if told.issuperset(suspects):
            continue
        told.update(suspects)
        if len(terms) > 1:
            evidence = (
                f"{quoted(target.name)} can be worked out exactly from "
                f"{listed([names[j] for j in terms])} by simple arithmetic."
            )
        else:
            evidence = (
                f"{listed(suspects)} {'each ' * (len(suspects) > 1)}alone accounts for "
                f"{min(alone.values(), default=1):.0%} of the variation in {quoted(target.name)}."
            )
        them = "them" if len(suspects) > 1 else "it"
        yield Finding(
            "leak",
            suspects,
            "high",
            f"{evidence} That suggests a leak: the answer is among the inputs.",
            f"Check whether you would know {them} before the outcome. If not, leave {them} out and "
            "run again; until then, do not act on the other features' ranks.",
        )


def _low_fit(subject: Subject) -> Iterator[Finding]:
    if (fit := subject.fit) is None or fit.grade != "low":
        return
    rows, column = nouns(subject)
    result = f"removes only {fit.score:.0%} of the error of" if fit.score > 0 else "does not beat"
    failure = [note for note in subject.notes if subject.recipe and "fail" in note]
    message = (
        f"The model {result} a constant guess ({fit.measure} {number(fit.score, 2)} on "
        f"{fit.n_rows:,} {rows}), so a {column} that scores nothing here may still matter."
    )
    yield Finding(
        "low_fit",
        [],
        "high",
        " ".join([message, *failure]),
        f"Treat the ranking as a hint. Add more {rows}, or inputs that say more about the outcome.",
    )


def _few_rows(subject: Subject) -> Iterator[Finding]:
    sample, rows = subject.whole.sample, nouns(subject)[0]
    n_rows = len(sample) if subject.fit is None else subject.fit.n_rows
    drawn, target = (
        sample.draw(20 * _ROWS, subject.seed),
        subject.held_out[0].engine.predictor.targets[0],
    )
    more = f"Collect more {rows}. Until then, read 'unclear' as 'not known', not as 'no effect'."
    if n_rows < _ENOUGH_ROWS:
        message = f"Only {n_rows:,} {rows} back these results, so only large effects can show."
        yield Finding("few_rows", [], "high" if n_rows < 30 else "medium", message, more)
    elif drawn.cluster is not None and (count := len(np.unique(drawn.cluster))) < _ENOUGH_CLUSTERS:
        message = f"The {rows} come from only {count} clusters, so the intervals are rough."
        yield Finding("few_rows", [], "medium", message, f"Collect {rows} from more clusters.")
    elif target.classes and drawn.y is not None and len(drawn) == len(sample):
        counts = np.bincount(drawn.y[0].astype(int), minlength=len(target.classes))
        if rare := [target.classes[k] for k in np.flatnonzero(counts < _ENOUGH_IN_CLASS)]:
            message = (
                f"Fewer than {_ENOUGH_IN_CLASS} {rows} have the outcome {listed(rare)}, so little "
                "is known about what predicts it."
            )
            yield Finding("few_rows", [], "medium", message, f"Collect more such {rows}.")
    if subject.fit is not None and n_rows >= _ENOUGH_ROWS:
        top = ranking(subject).head(_SUSPECTS)
        if thin := top["feature"][top["few_rows"] & (top["share"] > 0.05)].tolist():
            yield Finding(
                "few_rows",
                thin,
                "low",
                f"A handful of the {n_rows:,} {rows} carry the score of {listed(thin)}, so it is "
                "less certain than its interval says.",
                f"Check the {rows} with extreme or rare values for mistakes, and collect more.",
            )


def _memorised(subject: Subject, leak: bool) -> Iterator[Finding]:
    if "train_importance" not in (table := ranking(subject)):
        return
    seen = table["train_importance"]
    fell = (seen > table["high"]) & (seen > 2 * table["importance"])
    table = table[fell & (seen > _MEMORISED * seen.max()) & (table["verdict"] != "matters")]
    if table.empty:
        return
    table = table.sort_values("train_importance", ascending=False)
    names, worst = table["feature"].tolist(), table.iloc[0]
    them = "them" if len(names) > 1 else "it"
    yield Finding(
        "memorised",
        names,
        "medium",
        f"The model has memorised {listed(names)}: {quoted(names[0]) if names[1:] else 'it'} scores "
        f"{number(worst['train_importance'], 2)} on the training rows, but "
        f"{number(worst['importance'], 2)} on new ones, which could be chance.",
        _WAIT if leak else f"Try a simpler model, or leave {them} out, and compare on new rows.",
    )


def _groups(subject: Subject) -> FeatureGroups:
    if len(subject.features) <= _GROUPED:
        return subject.remember("feature_groups", lambda: feature_groups(subject))
    features = ranking(subject)["feature"].head(_GROUPED)
    return subject.remember("leading groups", lambda: feature_groups(subject, features=features))


def _weighty_groups(subject: Subject) -> list[tuple[list[str], float, float]]:
    """Members (the most important first), their association and their share, largest first."""
    table = ranking(subject).merge(_groups(subject).table, on="feature")
    groups = [
        (rows["feature"].tolist(), rows["association"].iloc[0], rows["share"].sum())
        for _, rows in table.groupby("group", sort=False)
        if (rows["verdict"] != "unused").any()
    ]
    return sorted(groups, key=lambda group: -group[2])


def _correlated(subject: Subject, leak: bool) -> Iterator[Finding]:
    for members, association, share in _weighty_groups(subject)[:10]:
        spare = _WAIT if leak else "Never leave out all of them because each scores low."
        yield Finding(
            "correlated",
            members,
            "medium" if share > 0.1 else "low",
            f"{listed(members)} go together (association {association:.2f}"
            f"{' or more' * (len(members) > 2)}, of at most 1), so they can stand in for each "
            "other and share the credit.",
            f"Judge them as one group, not by their separate ranks. {spare}",
        )


def _interactions(subject: Subject) -> Iterator[Finding]:
    table = pairs(subject)
    if subject.cross_fitted:  # a surrogate's interactions between noise are noise
        real = ranking(subject).query("verdict == 'matters'")["feature"]
        table = table[table["feature"].isin(real) | table["other"].isin(real)]
    for pair in table[table["share"] >= _STRONG].head(3).itertuples():
        yield Finding(
            "interaction",
            [pair.feature, pair.other],
            "medium" if pair.share > 3 * _STRONG else "low",
            f"In the model, the effect of {quoted(pair.feature)} depends on {quoted(pair.other)}: "
            f"their interplay is about {min(pair.share, 1):.0%} of the predictions' variation.",
            "Look at the two together, since each one's own curve is an average of unlike cases.",
        )


def _unseen(subject: Subject) -> Iterator[Finding]:
    """Rows beyond what the model was trained on."""
    if subject.cross_fitted or subject.recipe or (train := subject.whole.train) is None:
        return
    names = leading(subject, 4 * _SUSPECTS)
    shares = {
        name: coverage.unseen(column, train.column(subject.features.index(name)))
        for name, column in zip(names, _columns(subject, names), strict=True)
    }
    # One new row in n + 1 falls beyond each end by chance alone.
    limit = _UNSEEN + 6 / len(train)
    if beyond := sorted((n for n in names if shares[n] > limit), key=shares.__getitem__)[::-1]:
        yield Finding(
            "extrapolation",
            beyond,
            "medium",
            f"The model never saw values of {listed(beyond)} like some here: "
            f"{percent(shares[beyond[0]])} of the rows lie outside the training data"
            f"{f' in {quoted(beyond[0])}' * (len(beyond) > 1)}.",
            "Distrust predictions and curves there, or train again on rows that cover them.",
        )


def _impossible(subject: Subject) -> Iterator[Finding]:
    """Rows that shuffling or a curve makes up, and that never occur."""
    for members, _, share in _weighty_groups(subject)[:3]:
        made_up = coverage.impossible(*_columns(subject, members[:2])) if share > 0.1 else 0
        if made_up > _IMPOSSIBLE:
            first, second = map(quoted, members[:2])
            yield Finding(
                "extrapolation",
                members[:2],
                "low",
                f"Changing {first} while {second} stays as it is gives a combination unlike any in "
                f"the data {made_up:.0%} of the time, and there the model is guessing.",
                "Read their separate scores and curves with care, and trust the group's score more.",
            )


def _crowded(subject: Subject) -> Iterator[Finding]:
    """An optimiser's trials, which leave much of the declared space empty."""
    declared = subject.study.distributions if subject.study else {}
    names = [name for name in leading(subject, _SUSPECTS) if name in declared]
    spans = {
        name: span
        for name, column in zip(names, _columns(subject, names), strict=True)
        if (span := coverage.crowd(column, declared[name]))
    }
    if spans:
        name, (low, high, part) = min(spans.items(), key=lambda item: item[1][2])
        yield Finding(
            "extrapolation",
            list(spans),
            "medium",
            f"The trials are crowded in {listed(list(spans))}: half have {quoted(name)} between "
            f"{number(low)} and {number(high)}, which is {percent(part)} of its range.",
            "The fit holds where the trials are. Add random trials before trusting it elsewhere.",
        )
