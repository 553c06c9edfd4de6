"""A small table's analysis, with its blocks and the way back to the target's units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.designs.analysis import Analysis, Unestimable, analyse, design_of
from whatmatters.designs.design import Design, settings
from whatmatters.designs.findings import about_plots, aliased
from whatmatters.models.links import Link
from whatmatters.screening.columns import is_block
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.screen import Screening
from whatmatters.statistics.losses import Loss
from whatmatters.text import listed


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
    named = [] if screening.are_named or screening.study else [*filter(is_block, frame)]
    if len(named) == frame.shape[1]:
        named = []
    factors = replace(
        rows, table=rows.table.with_only([j for j, n in enumerate(frame) if n not in named])
    )
    labels = np.array([pd.factorize(frame[name])[0] for name in named], float)
    design = design_of(
        factors, settings(labels) if named else None, screening.study, screening.scale
    )
    if not suits(design) or not (
        design.planned or (design.plots is None and not design.blocks.any())
    ):
        return None
    try:
        analysis = analyse(design)
    except Unestimable:
        return None
    factors = replace(factors, cluster=None)
    if design.blocks.any():
        factors = (
            factors if screening.scale else _within(factors, analysis, design.blocks[design.runs])
        )
        notes.append(f"Differences between {design.blocks.max() + 1} blocks are allowed for.")
    if numbered := [
        f.name for j, f in enumerate(design.factors) if f.nominal and j not in design.coding.levels
    ]:
        notes.append(
            f"The numbers in {listed(numbered)} may only be labels, so each level gets an effect "
            "of its own."
        )
    if parts := [design.factors[j].name for j in design.mixture]:
        notes.append(
            f"{listed(parts)} add up to a constant, as in a mixture. Where one is changed, as in a "
            "curve, the blend is scaled back to that total."
        )
    found = (
        *aliased(analysis),
        *about_plots(analysis, rows.cluster is not None and design.plots is not None),
    )
    left_out = screening.left_out | dict.fromkeys(named, "block")
    screening = replace(
        screening, notes=tuple(notes), left_out=left_out, findings=(*screening.findings, *found)
    )
    return Sheet(screening, factors, analysis)


def _within(rows: Sample, analysis: Analysis, blocks: Ints) -> Sample:
    """The rows as they would have come out in the average block."""
    assert rows.y is not None
    model = analysis.model
    misses = rows.y[0] - model.rows(analysis.design.coding(rows.table.native)) @ model.coefficients
    return replace(rows, y=rows.y - (np.bincount(blocks, misses) / np.bincount(blocks))[blocks])
