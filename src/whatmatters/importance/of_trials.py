"""The evidence of a Gaussian process on a study's trials, which the ranking and the advice share.

An optimiser leaves a few far trials that carry each effect. A regression's robust tests make little
of those, and take a simulation's misfit for noise. A likelihood does neither.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.study import Study
from whatmatters.engines.base import Groups
from whatmatters.engines.threads import one_blas_thread
from whatmatters.source import Source, remembered
from whatmatters.statistics.intervals import LEVEL, NEGLIGIBLE
from whatmatters.statistics.regression import Test
from whatmatters.surrogate.response import MAX_TRIALS, Response, evidence_needed, fit
from whatmatters.surrogate.space import Space


def with_process(source: Source, groups: Groups, test: Test, sizes: Floats, gain: float) -> Test:
    """The tests of groups of these `sizes`: a driver passes, and an inert parameter does not.

    `gain` is the loss that the surrogate saves.
    """
    study, rows = source.study, source.data
    if study is None or source.is_classifier or len(rows) > MAX_TRIALS:
        return test
    if source.origin.transform == "rank":  # for values so wild that they would mislead a process
        return test
    if source.dependence.counted is not None or not {*rows.names} <= {*study.parameters}:
        return test
    response = _response(source)
    names = np.array(response.space.names)
    drives, inert = (np.isin(rows.names, names[own]) for own in (response.drives, response.inert))
    passes = np.array([drives[list(group)].any() for group in groups]) & (sizes > 0)
    fails = [inert[list(group)].all() for group in groups] & (sizes < NEGLIGIBLE * gain)
    # A likelihood ratio exceeds a limit by chance at most once in that many times (Markov).
    bound = np.exp(-evidence_needed(len(names), len(rows)))
    p_value = np.where(passes, np.minimum(test.p_value, bound), test.p_value)
    return test._replace(
        p_value=np.where(fails, np.maximum(p_value, LEVEL), p_value),
        size=np.where(passes & (test.size <= 0), sizes, test.size),
    )


@remembered
def _response(source: Source) -> Response:
    study, rows = cast(Study, source.study), cast(Sample, source.data)
    order = np.random.default_rng(0).permutation(len(rows))
    space, points = Space.of(study, study.inputs.iloc[rows.positions][list(rows.names)], None)
    directions = dict(zip(study.objectives, study.directions, strict=True))
    sign = -1 if directions.get(source.targets[0].name) == "maximize" else 1
    with one_blas_thread:
        return fit(space, points[order], sign * rows.target[order])
