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
from whatmatters.screening.outliers import set_aside
from whatmatters.screening.plan import Plan, read_plan
from whatmatters.screening.scale import choose_scale
from whatmatters.screening.selection import MIN_ROWS, Selection, check_size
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
    selection: Selection, *, transform: Transform, keep_outliers: bool, has_own_loss: bool
) -> Screening:
    """An argument of `analyze` overrules its own check. A study skips those meant for tables."""
    is_table, dummies = selection.study is None, _fold_dummies(selection)
    selection.check_target(MIN_RUNS if is_table and len(selection.rows) >= MIN_RUNS else MIN_ROWS)
    _shorten(selection)
    if is_table and len(selection.rows) <= MAX_RUNS and selection.wanted is None:
        _leave_out_bookkeeping(selection)
    frame = selection.features()
    if is_table and not keep_outliers:
        set_aside(selection, frame)
        selection.check_target(2)
    target, rows = selection.sample(frame)
    if target.classes is not None and transform not in ("auto", None):
        raise ValueError(
            f"{option('transform', transform)} is for a target that is a number, and "
            f"{target.name!r} was taken to be classes. Leave it out, or pass "
            f"{option('task', 'regression')}."
        )
    plan = read_plan(rows.table.native, rows.target) if is_table else Plan()
    if selection.wanted is None and _follow(plan, selection, frame):
        frame = selection.features()
        target, rows = selection.sample(frame)
    dependence = _dependence(selection, frame, rows, target.classes is not None)
    if dependence.label in frame and frame.shape[1] > 1 and selection.wanted is None:
        selection.cluster_column = dependence.label
        rows = replace(rows, table=as_table(selection.features()).take(selection.rows))
    elif dependence.label in selection.left_out:
        selection.left_out[str(dependence.label)] = "cluster"
    scale = None
    if not target.classes:
        scale = choose_scale(transform, rows.target, rows.table, is_table, plan.is_balanced)
    if scale is not None:
        what = (
            "The model is fitted to" if has_own_loss else "Importance and the fit are measured on"
        )
        selection.notes.append(
            f"{what} {scale.describe(target.name)}; curves are in its own units. "
            f"{option('transform', None, '--transform none')} keeps to those."
        )
    return Screening(
        target=target,
        rows=replace(rows, cluster=dependence.cluster),
        dependence=dependence,
        scale=scale,
        study=selection.study,
        dummies=dummies,
        original_rows=selection.original_rows,
        are_named=selection.wanted is not None,
        is_independent=selection.declared.is_independent,
        dropped=selection.dropped,
        left_out=selection.left_out,
        notes=tuple(dict.fromkeys(selection.notes)),
        findings=(*selection.findings, *dependence.findings),
    )


def _follow(plan: Plan, selection: Selection, frame: pd.DataFrame) -> bool:
    """Leave out what is no factor, and take nested units for clusters. Say if a column went."""
    if selection.roles:  # the file has said what was set and what was measured
        guessed = {n: why for n, why in plan.left_out.items() if n not in selection.roles}
        plan = plan._replace(left_out=guessed, findings=())
    selection.findings += plan.findings
    said = selection.declared
    if has_unit := plan.unit and said.cluster is None and not said.is_independent:
        selection.cluster_column = plan.unit
        selection.declared = said._replace(
            cluster=pd.factorize(frame[plan.unit], use_na_sentinel=False)[0]
        )
        selection.notes.append(
            f"Each {quoted(plan.unit)} has one level of some factors, so those are tested against "
            "the differences between such units. "
            f"{option('cluster', False, '--independent')} keeps it as a feature."
        )
    if 0 < len(plan.left_out) < frame.shape[1]:
        selection.left_out |= plan.left_out
        selection.columns = {n: c for n, c in selection.columns.items() if n not in plan.left_out}
        return True
    return bool(has_unit)


def _shorten(selection: Selection) -> None:
    """Whole numbers so long that floats would lose their differences count from the least."""
    values = selection.target[selection.kept]
    if values.dtype.kind in "iu" and share_digits(least := values.min(), values.max()):
        selection.target, selection.name = selection.target - least, f"{selection.name} - {least}"


def _leave_out_bookkeeping(selection: Selection) -> None:
    """Unlike other labels, these are no clue to the rows' time: standard order is only a sort."""
    for name, column in list(selection.columns.items()):
        if name != selection.cluster_column and (why := why_bookkeeping(name, column)):
            selection.left_out[name] = why
            del selection.columns[name]


def _dependence(
    selection: Selection, frame: pd.DataFrame, rows: Sample, is_classifier: bool
) -> Dependence:
    """Columns that only label the rows may still tell their units or their time."""
    declared = selection.declared.take(selection.rows)
    if selection.study is not None:
        return find_dependence(rows, is_classifier, declared._replace(is_independent=True))
    names = [name for name in selection.columns if selection.left_out.get(name) in _LABELS]
    both = as_table(frame.assign(**{name: typed(selection.columns[name]) for name in names}))
    rows = replace(rows, table=both.take(selection.rows)) if names else rows
    return find_dependence(rows, is_classifier, declared, frame.shape[1])


def _fold_dummies(selection: Selection) -> Dummies | None:
    """Put one feature in the place of each set of dummy columns, unless this is a study."""
    columns = selection.columns
    flags = {name: c for name, c in columns.items() if c.dtype.kind in "biuf"}
    flags.pop(selection.cluster_column or "", None)
    if selection.study is not None or len(flags) < 2:
        return None
    table = as_table(pd.DataFrame(flags, copy=False))
    if (found := find_dummies(table, taken_names=[*columns, selection.name])) is None:
        return None
    folded = found.fold(table).native
    names = (found.owners.get(name, name) for name in columns)
    selection.columns = {name: columns[name] if name in columns else folded[name] for name in names}
    if selection.wanted is not None:
        selection.wanted = [found.owners.get(name, name) for name in as_list(selection.wanted)]
    selection.notes.append(found.note)
    return found
