"""A bagged ensemble on its training rows, each judged by the members that did not see it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whatmatters.arrays import Bools
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.refits import EstimatorLearner, Fold
from whatmatters.results.findings import Finding
from whatmatters.screening.dependence import Dependence
from whatmatters.source import Fitted, Screened, Source
from whatmatters.sources.parts import parts_of


class _Bagged(Fitted):
    def __init__(self, engine: Engine, fold: Fold, learner: EstimatorLearner) -> None:
        super().__init__(engine, (fold,))
        self.learner = learner

    def stand_in(self, source: Source, measure: str) -> Source | None:
        """Refits have bags of their own, so they are cross-validated."""
        if measure != "refit":
            return None
        engine, judged, folds = self.folds[0].engine, source.folds[0].data.in_memory(), []
        for train, test in parts_of(source).splits():
            held = judged.take(np.flatnonzero(np.isin(judged.positions, test.positions)))
            folds.append(Fold(engine, held, self.learner.on(train)))
        return source.with_folds(fold for fold in folds if len(fold.data))


@dataclass(frozen=True, eq=False)
class _Screening:
    inner: Screened
    rows: Sample

    @cached_property
    def dependence(self) -> Dependence:
        if self.rows.cluster is None:
            return self.inner.dependence
        return Dependence(self.rows.cluster, position=self.rows.position)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        if self.dependence.cluster is None:
            return self.dependence.findings
        finding = Finding(
            "dependent_rows",
            [name for finding in self.dependence.findings for name in finding.features],
            "high",
            f"The rows {'follow each other' if self.dependence.are_blocks else 'come in groups'}, "
            "and the members that did not see a row saw its close relatives. So the fit flatters "
            "the model, and a feature matters only if the rows themselves show it too.",
            "Use cross_explain, which holds them out together. If new rows will be just as close "
            "to known ones, pass cluster=False.",
        )
        return (finding,)


def out_of_bag(source: Source, engine: Engine, unseen: Bools, learner: EstimatorLearner) -> Source:
    """`engine` answers out of bag, and `unseen` has a line for each of the user's rows."""
    rows: Sample = source.data.in_memory()
    rows = replace(rows, table=rows.table.with_offset(1.0 * rows.positions))
    counts, dropped = unseen.sum(axis=1)[rows.positions], source.dropped
    if not counts.all():
        dropped = dropped | {"in every bag": int(np.sum(counts == 0))}
        rows = rows.take(np.flatnonzero(counts))
    note = (
        "Out of bag: each row is judged by the members that did not see it, "
        f"{counts.mean():.0f} of the {unseen.shape[1]:,} on average."
    )
    judged_on = "its training rows, each by the members that had not seen it"
    return replace(
        source,
        models=_Bagged(source.engine, Fold(engine, rows), learner),
        screening=_Screening(source.screening, source.data.in_memory()),
        origin=replace(source.origin, judged_on=judged_on, is_out_of_bag=True),
        dropped=dropped,
        notes=(*source.notes, note),
    )
