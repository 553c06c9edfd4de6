"""The one step in which a table's rows and columns are judged, and its result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from whatmatters.arguments import Transform, as_list
from whatmatters.data.columns import share_digits
from whatmatters.data.dummies import Dummies, find_dummies
from whatmatters.data.sample import OriginalRows, Sample
from whatmatters.data.study import Study
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.results.findings import Finding
from whatmatters.screening.columns import typed, why_bookkeeping
from whatmatters.screening.dependence import Dependence, find_dependence
from whatmatters.screening.draft import MIN_ROWS, Draft, check_size
from whatmatters.screening.outliers import set_aside
from whatmatters.screening.plan import Plan, read_plan
from whatmatters.screening.scale import choose_scale
from whatmatters.statistics.scales import TargetScale
from whatmatters.text import option, quoted

MIN_RUNS, MAX_RUNS = 6, 500  # of a table that may be a designed experiment
_LABELS = ("identifier", "mostly distinct values")


@dataclass(frozen=True, eq=False, kw_only=True)
class Screening:
    """What the rows and columns are. The notes and findings give the reasons."""

    target: Target
    rows: Sample  # the features and the target, without what was set aside
    dependence: Dependence
    scale: TargetScale | None
    study: Study | None
    dummies: Dummies | None
    original_rows: OriginalRows | None
    are_named: bool  # whether the user chose the features
    is_independent: bool  # as the user says, so that even copies of a row count
    dropped: dict[str, int]
    left_out: dict[str, str]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def facts(self) -> dict[str, Any]:
        """What a source keeps of all this."""
        names = "study", "dummies", "dropped", "left_out", "notes"
        known = {name: getattr(self, name) for name in names}
        known["original_rows"] = self.original_rows or OriginalRows.of(self.rows)
        return known | {"data": self.rows, "targets": (self.target,), "screening": self}

    def need_rows(self, n_rows: int = MIN_ROWS) -> None:
        check_size(len(self.rows), n_rows, self.target.name, self.dropped, self.study)


def screen(
    draft: Draft, *, transform: Transform, keep_outliers: bool, has_own_loss: bool
) -> Screening:
    """An argument of `analyze` overrules its own check. A study skips those meant for tables."""
    is_table, dummies = draft.study is None, _fold_dummies(draft)
    draft.check_target(MIN_RUNS if is_table and len(draft.rows) >= MIN_RUNS else MIN_ROWS)
    _shorten(draft)
    if is_table and len(draft.rows) <= MAX_RUNS and draft.wanted is None:
        _leave_out_bookkeeping(draft)
    frame = draft.features()
    if is_table and not keep_outliers:
        set_aside(draft, frame)
        draft.check_target(2)
    target, rows = draft.sample(frame)
    if target.classes is not None and transform not in ("auto", None):
        raise ValueError(
            f"{option('transform', transform)} is for a target that is a number, and "
            f"{target.name!r} was taken to be classes. Leave it out, or pass "
            f"{option('task', 'regression')}."
        )
    plan = read_plan(rows.table.native, rows.target) if is_table else Plan()
    if draft.wanted is None and _follow(plan, draft, frame):
        frame = draft.features()
        target, rows = draft.sample(frame)
    dependence = _dependence(draft, frame, rows, target.classes is not None)
    if dependence.label in frame and frame.shape[1] > 1 and draft.wanted is None:
        draft.cluster_column = dependence.label
        rows = replace(rows, table=as_table(draft.features()).take(draft.rows))
    elif dependence.label in draft.left_out:
        draft.left_out[str(dependence.label)] = "cluster"
    scale = None
    if not target.classes:
        scale = choose_scale(transform, rows.target, rows.table, is_table, plan.is_balanced)
    if scale is not None:
        what = (
            "The model is fitted to" if has_own_loss else "Importance and the fit are measured on"
        )
        draft.notes.append(
            f"{what} {scale.describe(target.name)}; curves are in its own units. "
            f"{option('transform', None, '--transform none')} keeps to those."
        )
    return Screening(
        target=target,
        rows=replace(rows, cluster=dependence.cluster),
        dependence=dependence,
        scale=scale,
        study=draft.study,
        dummies=dummies,
        original_rows=draft.original_rows,
        are_named=draft.wanted is not None,
        is_independent=draft.declared.is_independent,
        dropped=draft.dropped,
        left_out=draft.left_out,
        notes=tuple(dict.fromkeys(draft.notes)),
        findings=(*draft.findings, *dependence.findings),
    )


def _follow(plan: Plan, draft: Draft, frame: pd.DataFrame) -> bool:
    """Leave out what is no factor, and take nested units for clusters. Say if a column went."""
    if draft.roles:  # the file has said what was set and what was measured
        guessed = {n: why for n, why in plan.left_out.items() if n not in draft.roles}
        plan = plan._replace(left_out=guessed, findings=())
    draft.findings += plan.findings
    said = draft.declared
    if has_unit := plan.unit and said.cluster is None and not said.is_independent:
        draft.cluster_column = plan.unit
        draft.declared = said._replace(
            cluster=pd.factorize(frame[plan.unit], use_na_sentinel=False)[0]
        )
        draft.notes.append(
            f"Each {quoted(plan.unit)} has one level of some factors, so those are tested against "
            "the differences between such units. "
            f"{option('cluster', False, '--independent')} keeps it as a feature."
        )
    if 0 < len(plan.left_out) < frame.shape[1]:
        draft.left_out |= plan.left_out
        draft.columns = {n: c for n, c in draft.columns.items() if n not in plan.left_out}
        return True
    return bool(has_unit)


def _shorten(draft: Draft) -> None:
    """Whole numbers so long that floats would lose their differences count from the least."""
    values = draft.target[draft.kept]
    if values.dtype.kind in "iu" and share_digits(least := values.min(), values.max()):
        draft.target, draft.name = draft.target - least, f"{draft.name} - {least}"


def _leave_out_bookkeeping(draft: Draft) -> None:
    """Unlike other labels, these are no clue to the rows' time: standard order is only a sort."""
    for name, column in list(draft.columns.items()):
        if name != draft.cluster_column and (why := why_bookkeeping(name, column)):
            draft.left_out[name] = why
            del draft.columns[name]


def _dependence(draft: Draft, frame: pd.DataFrame, rows: Sample, is_classifier: bool) -> Dependence:
    """Columns that only label the rows may still tell their units or their time."""
    declared = draft.declared.take(draft.rows)
    if draft.study is not None:
        return find_dependence(rows, is_classifier, declared._replace(is_independent=True))
    names = [name for name in draft.columns if draft.left_out.get(name) in _LABELS]
    both = as_table(frame.assign(**{name: typed(draft.columns[name]) for name in names}))
    rows = replace(rows, table=both.take(draft.rows)) if names else rows
    return find_dependence(rows, is_classifier, declared, frame.shape[1])


def _fold_dummies(draft: Draft) -> Dummies | None:
    """Put one feature in the place of each set of dummy columns, unless this is a study."""
    columns = draft.columns
    flags = {name: c for name, c in columns.items() if c.dtype.kind in "biuf"}
    flags.pop(draft.cluster_column or "", None)
    if draft.study is not None or len(flags) < 2:
        return None
    table = as_table(pd.DataFrame(flags, copy=False))
    if (found := find_dummies(table, taken_names=[*columns, draft.name])) is None:
        return None
    folded = found.fold(table).native
    names = (found.owners.get(name, name) for name in columns)
    draft.columns = {name: columns[name] if name in columns else folded[name] for name in names}
    if draft.wanted is not None:
        draft.wanted = [found.owners.get(name, name) for name in as_list(draft.wanted)]
    draft.notes.append(found.note)
    return found
