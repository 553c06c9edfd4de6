"""The measures of importance side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from whatmatters.data.names import choose
from whatmatters.data.table import Features
from whatmatters.importance.groups import auto_groups
from whatmatters.importance.permutation import permutation_importance
from whatmatters.results.comparison import Comparison, Measure
from whatmatters.subject import Subject

Measured = tuple[pd.Series, Any, str]  # values by feature, their result, and their unit
_SHAP_ROWS = 500


def compare(
    subject: Subject, *, features: Features = None, measures: str | Sequence[str] | None = None
) -> Comparison:
    """Each feature's importance by every measure that this model and these rows allow.

    The measures answer different questions, so where they disagree, that is the finding: a feature
    that is costly to shuffle and cheap to drop has a stand-in.

    Parameters
    ----------
    features : a name or a list; None means all.
    measures : some of ``"permutation"``, ``"grouped"``, ``"conditional"``, ``"drop_column"``,
        ``"variance"``, ``"shap"`` and ``"impurity"``. By default all that are available, with a
        note for each that is not. Only ``"drop_column"`` refits the model.

    Returns
    -------
    Comparison
        One row a feature and one column a measure, each in its own units, sorted by the first.
        ``"grouped"`` is the permutation importance of the feature's whole automatic group.
    """
    names = [subject.features[j] for j in subject.whole.sample.table.select(features)]
    wanted = [measures] if isinstance(measures, str) else measures
    for name in wanted or ():
        choose(name, tuple(_MEASURES), "measures")
    columns, about, notes = {}, {}, []
    for name in wanted or _MEASURES:
        measure, title, question = _MEASURES[name]
        try:
            values, result, unit = measure(subject, names)
        except (ValueError, TypeError) as error:  # each method knows best what it needs
            notes.append(f"Without {name}: {error}")
            continue
        columns[name] = values.reindex(names)
        about[name] = Measure(title, question, unit, result.fit)
    if not columns:
        raise ValueError(" ".join(notes))
    if "shap" in columns and len(subject.whole.sample) > (n_rows := shap_rows(subject)):
        notes.append(f"SHAP is the mean over {n_rows:,} random rows.")
    table = pd.DataFrame(columns).sort_values(next(iter(columns)), ascending=False, kind="stable")
    table = table.rename_axis("feature").reset_index()
    return Comparison(table=table, fit=subject.fit, notes=tuple(notes), measures=about)


def shuffled(subject: Subject) -> Any:
    """Permutation importance at its defaults, computed once."""
    return subject.remember("permutation_importance", lambda: permutation_importance(subject))


def shap_rows(subject: Subject) -> int:
    return subject.whole.engine.afford(_SHAP_ROWS)


def some_shap(subject: Subject) -> Any:
    """SHAP values of a bounded number of rows, computed once."""
    from whatmatters.importance.shap import shap

    return subject.remember("some shap", lambda: shap(subject, max_rows=shap_rows(subject)))


def _of(result: Any, unit: str | None = None, column: str = "importance") -> Measured:
    """A result's values, averaged over its outputs where it has several."""
    return result.table.groupby("feature")[column].mean(), result, unit or result.unit


def _grouped(subject: Subject, names: list[str]) -> Measured:
    groups = {
        n: held for n, held in auto_groups(subject).items() if not set(held).isdisjoint(names)
    }
    if not groups:
        raise ValueError("No features go together closely enough to form a group.")
    together, result, unit = _of(permutation_importance(subject, features=groups, groups=groups))
    values = _of(shuffled(subject))[0]
    for name, members in groups.items():
        values[members] = together[name]
    return values, result, unit


def _conditional(subject: Subject, names: list[str]) -> Measured:
    return _of(permutation_importance(subject, features=names, conditional=True))


def _drop_column(subject: Subject, names: list[str]) -> Measured:
    from whatmatters.importance.drop_column import drop_column_importance

    return _of(drop_column_importance(subject, features=names))


def _variance(subject: Subject, names: list[str]) -> Measured:
    from whatmatters.importance.variance import variance_importance

    column = "main" if subject.recipe == "tunny" else "total"
    return _of(variance_importance(subject), f"{column} share of the variance", column)


def _impurity(subject: Subject, names: list[str]) -> Measured:
    from whatmatters.importance.impurity import impurity_importance

    return _of(impurity_importance(subject), "share of the gain", "share")


_MEASURES: dict[str, tuple[Callable[[Subject, list[str]], Measured], str, str]] = {
    "permutation": (
        lambda subject, names: _of(shuffled(subject)),
        "Shuffled alone",
        "How much does the model rely on it?",
    ),
    "grouped": (_grouped, "With its group", "And on it together with its close relatives?"),
    "conditional": (_conditional, "Given the rest", "What does it add to the other features?"),
    "drop_column": (_drop_column, "Dropped", "How much worse is a model fitted without it?"),
    "variance": (_variance, "Variance", "How much of the predictions' variation involves it?"),
    "shap": (
        lambda subject, names: _of(some_shap(subject), "mean absolute SHAP value"),
        "SHAP",
        "How far does it move a typical prediction?",
    ),
    "impurity": (_impurity, "Impurity", "How much did it help in training? This flatters noise."),
}
