"""Telling a small table's factors from its blocks, its labels and its other responses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import is_number
from whatmatters.data.sample import Sample
from whatmatters.designs.analysis import Analysis, Unestimable, analyse, design_of
from whatmatters.designs.design import MAX_LEVELS, Design, settings
from whatmatters.models.links import Link
from whatmatters.screening.columns import is_block
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.screen import Screening
from whatmatters.statistics.losses import Loss
from whatmatters.text import listed, option

_RESPONDS = 0.5  # the R² on held-out runs from which a column is an outcome of the factors


@dataclass(frozen=True, eq=False)
class Sheet:
    screening: Screening
    rows: Sample  # the factors alone, and the target without the blocks' differences
    analysis: Analysis

    @cached_property
    def truth(self) -> Floats:
        """Each run's target, in its own units."""
        design = self.analysis.design
        if self.screening.scale is None:
            return design.y
        return np.bincount(design.runs, self.rows.target) / np.bincount(design.runs)

    @cached_property
    def link(self) -> Link:
        """From the scale of the analysis to the target's units."""
        scale, fitted = self.screening.scale, self.analysis.design.y - self.analysis.model.residuals
        return None if scale is None else scale.link(fitted, self.truth)

    def is_fitted_by(self, loss: Loss) -> bool:
        """Whether it is the loss that least squares makes least."""
        return loss.name == "squared_error" and (self.link is None or loss.scale == "raw")

    def for_another_model(self) -> Screening:
        """The same rows and columns, with the blocks' differences already taken out."""
        found = self.screening.dependence
        dependence = Dependence(suspected=found.suspected, position=found.position)
        return replace(self.screening, rows=self.rows, dependence=dependence)


def read_sheet(screening: Screening, suits: Callable[[Design], bool]) -> Sheet | None:
    """None for classes, series, clusters without a plan, or undetermined main effects."""
    rows, notes = screening.rows, list(screening.notes)
    if screening.target.classes is not None or screening.dependence.series is not None:
        return None
    frame = rows.table.native
    found = _other_columns(frame) if not (screening.are_named or screening.study) else {}
    kept = [j for j, name in enumerate(frame) if name not in found]
    factors = replace(rows, table=rows.table.with_only(kept), cluster=None)
    labels = [pd.factorize(frame[name])[0] for name, why in found.items() if why == "block"]
    labels += [] if rows.cluster is None else [rows.cluster]
    blocks = settings(np.array(labels, float)) if labels else None
    if not suits(design_of(factors.table.native, factors.target, blocks, screening.study)):
        return None
    try:
        analysis = analyse(factors, blocks, screening.study, screening.scale)
    except Unestimable:
        return None
    has_blocks = analysis.design.blocks.any()
    if has_blocks and not analysis.design.planned:
        return None
    if blocks is not None and has_blocks:
        factors = factors if screening.scale else _within(factors, analysis, blocks)
        notes.append(f"Differences between {blocks.max() + 1} blocks are allowed for.")
    if responses := [name for name, why in found.items() if why == "another response"]:
        notes.append(
            f"The factors drive {listed(responses)} too, which would hide their effects. To use "
            f"such a column as an input, name it in {option('features', flag='--feature')}."
        )
    return Sheet(
        replace(screening, notes=tuple(notes), left_out=screening.left_out | found),
        factors,
        analysis,
    )


def _other_columns(frame: pd.DataFrame) -> dict[str, str]:
    """Those beside a plan that are not inputs, with what they are."""
    counts = frame.nunique()
    measured = [name for name in frame if is_number(frame[name]) and counts[name] > MAX_LEVELS]
    found = {name: "block" for name in frame if is_block(name)}
    plan = frame.drop(columns=[*found, *measured])
    for name in list(plan):
        rest = plan.drop(columns=name)
        # A label for each treatment says nothing that the factors do not.
        labels_all = counts[name] == len(plan.drop_duplicates()) == len(rest.drop_duplicates())
        if labels_all and rest.shape[1] > 1 and counts[name] > rest.nunique().max():
            found[name], plan = "run pattern", rest
    if plan.empty or not (design := design_of(plan)).planned:
        return {}
    if design.complete and plan.shape[1] > 1:
        outcomes = (name for name in measured if name not in found and _responds(plan, frame[name]))
        found |= dict.fromkeys(outcomes, "another response")
    return found


def _responds(plan: pd.DataFrame, column: pd.Series) -> bool:
    """What was measured before the runs of an experiment cannot depend on its factors."""
    known = np.isfinite(values := column.to_numpy(float, na_value=np.nan))
    try:
        analysis = Analysis(design_of(plan[known], values[known]))
    except Unestimable:
        return False
    return bool(analysis.evidence.matters.any()) and analysis.score >= _RESPONDS


def _within(rows: Sample, analysis: Analysis, blocks: Ints) -> Sample:
    """The rows as they would have come out in the average block."""
    assert rows.y is not None
    model = analysis.model
    misses = rows.y[0] - model.rows(analysis.design.coding(rows.table.native)) @ model.coefficients
    return replace(rows, y=rows.y - (np.bincount(blocks, misses) / np.bincount(blocks))[blocks])
