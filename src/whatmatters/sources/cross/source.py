"""A model for each split: losses and SHAP come from the one that has not seen the row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample, drawn
from whatmatters.engines.base import Engine
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.permutation.shuffles import POOLED_ROWS
from whatmatters.results.base import Fit
from whatmatters.results.importance import Importance
from whatmatters.source import Fitted, Fold, Source
from whatmatters.sources.snapshot import RowSnapshot
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.replicates import Replicates

_DONORS_A_ROW, _LEAST_DONORS = 10, 30


@dataclass(eq=False, repr=False, kw_only=True)
class CrossSource(Fitted):
    """Its one engine is the mean of the models. A row may be in several folds, or in none."""

    tests: tuple[Ints, ...]  # each fold's rows in `data`
    units: Ints | None  # for each row of `data`; they are the folds' clusters
    spread: Replicates | None
    needs_donors: bool
    snapshot: RowSnapshot

    @property
    def replicates(self) -> Replicates | None:
        return self.spread if self.origin.cross_fitted else None

    @property
    def shap_folds(self) -> tuple[Fold, ...]:
        return self.held_out

    @cached_property
    def default_loss(self) -> Loss:
        """Probabilities are corrected on each row once, in the first fold that holds it."""
        seen, folds = np.zeros(len(self.data), bool), []
        for fold, test in zip(self.folds, self.tests, strict=True):
            if len(new := np.flatnonzero(~seen[test])):
                data = fold.data if len(new) == len(test) else fold.data.take(new)
                folds.append(replace(fold, data=data))
            seen[test] = True
        return Source.with_models(self, self.engine, folds).default_loss

    @cached_property
    def fit(self) -> Fit | None:
        fit = super().fit
        return fit and replace(fit, n_rows=len(np.unique(np.concatenate(self.tests))))

    @cached_property
    def with_donors(self) -> Source:
        """The same, where each fold also has other units' rows, of no weight, if it needs them."""
        folds: Sequence[Fold] = self.folds
        if self.needs_donors:
            rows = replace(self.data.in_memory(), cluster=self.units)
            room = POOLED_ROWS // len(folds)
            folds = [_padded(fold, rows, room, self.seed + k) for k, fold in enumerate(folds)]
        return self._judged_alike(replace(self, held_out=tuple(folds), needs_donors=False))

    def _judged_alike(self, other: CrossSource) -> CrossSource:
        other.fit, other.default_loss = self.fit, self.default_loss
        return other

    def judge_by(self, loss: Any) -> None:
        vars(self).pop("with_donors", None)
        super().judge_by(loss)

    def check_unchanged(self) -> None:
        self.snapshot.check()

    def with_models(self, engine: Engine, folds: Sequence[Fold], **changes: Any) -> Fitted:
        spread = self.spread
        if spread is not None and engine is not self.engine:
            engines = [fold.engine for fold in folds][: len(spread.engines)]
            spread = replace(spread, engines=engines) if folds[1:] else None
        return replace(self, whole=engine, held_out=tuple(folds), spread=spread, **changes)

    def sampled(self, n_rows: int) -> Source:
        """The folds keep just the rows that were drawn, so each is still judged out of fold."""
        if len(self.data) <= n_rows:
            return self
        judged = np.unique(np.concatenate(self.tests))
        kept, folds, tests = judged[drawn(len(judged), n_rows, self.seed)], [], []
        for fold, test in zip(self.folds, self.tests, strict=True):
            if len(in_fold := np.flatnonzero(np.isin(test, kept))):
                folds.append(Fold(fold.engine, fold.data.take(in_fold)))
                tests.append(kept.searchsorted(test[in_fold]))
        rows: Any = {"data": self.data.take(kept), "held_out": tuple(folds), "tests": tuple(tests)}
        units = None if self.units is None else self.units[kept]
        return self._judged_alike(replace(self, units=units, **rows))


def _padded(fold: Fold, rows: Sample, room: int, seed: int) -> Fold:
    own = fold.data.in_memory()
    assert rows.cluster is not None and own.cluster is not None
    others = np.flatnonzero(~np.isin(rows.cluster, own.cluster))
    count = min(max(_DONORS_A_ROW * len(own), _LEAST_DONORS), max(0, room - len(own)))
    donors = rows.take(others[drawn(len(others), count, seed)])
    return replace(fold, data=_joined(own, replace(donors, weight=np.zeros(len(donors)))))


def _joined(own: Sample, donors: Sample) -> Sample:
    own = replace(own, weight=own.weights, position=own.positions)
    beside: Any = {
        name: np.concatenate([values, getattr(donors, name)], axis=-1)
        for name, values in vars(own).items()
        if isinstance(values, np.ndarray)
    }
    return replace(own, table=own.table.stack(donors.table), **beside)


@permutation_importance.register(CrossSource)
def _permutation(source: CrossSource, **options: Any) -> Importance:
    return permutation_importance.dispatch(Fitted)(source.with_donors, **options)
