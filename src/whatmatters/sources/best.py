"""Variance among the best rows, by a surrogate that the far worse rows do not distract."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.importance.variance import variance_importance
from whatmatters.importance.variance.region import near_the_best
from whatmatters.results.importance import VarianceImportance
from whatmatters.screening.dependence import Dependence
from whatmatters.sources.surrogate import SurrogateSource, surrogate_source


@variance_importance.register(SurrogateSource)
def _variance(source: SurrogateSource, **options: Any) -> VarianceImportance:
    usual = inspect.unwrap(variance_importance)
    if options.get("over") != "best":
        return usual(source, **options)
    rows = source.data.in_memory()
    near, y = near_the_best(source, options.get("direction")), np.asarray(rows.y)[0]
    if near.all() or not np.ptp(y[near]):
        return usual(source, **options)
    dropped = source.dropped | {"far worse than the best": int((~near).sum())}
    kept = rows.take(np.flatnonzero(near))
    plain = Dependence(kept.cluster, position=kept.position)
    screening = replace(source.screening, rows=kept, dropped=dropped, dependence=plain, scale=None)
    screening.need_rows()
    local = surrogate_source(screening, source.n_threads, source.seed)
    both = source.with_models(local.engine, local.folds)
    both.fit = local.fit
    result = usual(both, **options)
    note = f"The surrogate was fitted again without the far worse rows ({(~near).sum():,})."
    return replace(result, notes=(*result.notes, note))
