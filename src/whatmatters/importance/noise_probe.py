"""Random columns as a yardstick."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from whatmatters.data.sample import Sample
from whatmatters.importance.permutation import permutation_importance
from whatmatters.results.importance import Importance
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.refits import Learner, beside, engine_for, refit_all

MAX_PROBES = 200

_MEASURE = "The noise probe"


def noise_probe(
    subject: Subject, *, n_probes: int = 10, loss: Any = None, n_repeats: int | str = 10
) -> Importance:
    """Refit with random columns added, and see which features score above all of them.

    A feature that does not beat them tells this model nothing that noise would not. A useless
    feature beats them by luck about once in ``n_probes + 1`` times, so this is a check beside the
    verdict and not a test. Like `drop_column_importance`, it needs ``train=`` under `explain`.
    In a Pipeline the random columns go straight to the last step.

    Parameters
    ----------
    n_probes : int, default 10
        How many standard normal columns to add, from 2 to 200.
    loss, n_repeats
        As for `permutation_importance`.

    Returns
    -------
    Importance
        The refitted model's permutation importance, for features and probes. `probe` marks the
        probes, and `beats_noise` the features that score above 0 and above every probe.

    Examples
    --------
    >>> import numpy as np, pandas as pd, whatmatters as wm
    >>> table = pd.DataFrame({"a": np.linspace(0, 1, 100), "y": np.linspace(0, 1, 100) ** 2})
    >>> wm.analyze(table, "y").noise_probe().to_frame().query("beats_noise")["feature"].tolist()
    ['a']
    """
    if not isinstance(n_probes, Integral) or not 2 <= n_probes <= MAX_PROBES:
        raise ValueError(
            f"n_probes must be a whole number from 2 to {MAX_PROBES}; got {n_probes!r}."
        )
    prefix = "noise probe "
    while any(name.startswith(prefix) for name in subject.features):
        prefix = f"_{prefix}"
    names = [f"{prefix}{k + 1}" for k in range(n_probes)]
    # A stream of its own: the user's columns may come from a generator with the same seed.
    rng = np.random.default_rng([subject.seed, n_probes])

    def probed(sample: Sample) -> Sample:
        noise = rng.standard_normal((len(sample), n_probes))
        return replace(sample, table=beside(sample.table, names, noise))

    parts = subject.judges(_MEASURE)
    learners = [Learner.of(part, _MEASURE, subject.seed).widened(n_probes) for part in parts]
    jobs = [(learner, probed(learner.train).table) for learner in learners]
    samples = [probed(part.sample.draw(len(part.sample), 0)) for part in parts]
    held_out = tuple(
        Part(engine_for(predictor, sample.table, subject.n_threads), sample)
        for predictor, sample in zip(refit_all(Learner.fit, jobs, subject), samples, strict=True)
    )
    refitted = Subject(
        whole=held_out[0], held_out=held_out, dropped=subject.dropped, seed=subject.seed
    )
    result = permutation_importance(refitted, loss=loss, n_repeats=n_repeats)
    importance, probe = result.table["importance"], result.table["feature"].isin(names)
    bar = max(importance[probe].max(), 0)
    return replace(
        result,
        table=result.table.assign(probe=probe, beats_noise=importance > bar),
        measure="Permutation importance beside noise",
        notes=(*result.notes, f"The best of {n_probes} random columns scores {bar:.3g}."),
    )
