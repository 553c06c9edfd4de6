"""Random columns as a mark to beat."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.arguments import Features, whole_number
from whatmatters.data.sample import Sample
from whatmatters.importance.permutation import Repeats, permutation_importance
from whatmatters.refits import learners, refit_all
from whatmatters.results.importance import Importance
from whatmatters.source import Fold, Source

MAX_PROBES = 200

_MEASURE = "The noise probe"


def noise_probe(
    source: Source,
    *,
    n_probes: int = 10,
    loss: Any = None,
    features: Features = None,
    n_repeats: Repeats = 10,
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
    loss, features, n_repeats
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
    whole_number(n_probes, "n_probes", 2, MAX_PROBES)
    wanted = [source.features[j] for j in source.select(features)]
    prefix = "noise probe "
    while any(name.startswith(prefix) for name in source.features):
        prefix = f"_{prefix}"
    names = [f"{prefix}{k + 1}" for k in range(n_probes)]
    # A stream of its own: the user's columns may come from a generator with the same seed.
    rng = np.random.default_rng([source.seed, n_probes])

    def probed(sample: Sample) -> Sample:
        noise = rng.standard_normal((len(sample), n_probes))
        return replace(sample, table=sample.table.with_more(names, noise))

    refits = [learner.widened(n_probes) for learner in learners(source, _MEASURE)]
    jobs = [(learner, probed(learner.train).table) for learner in refits]
    samples = [probed(fold.data.in_memory()) for fold in source.folds]
    predictors = refit_all(type(refits[0]).fit, jobs, source.n_threads)
    folds = [
        Fold(learner.engine(predictor, sample.table, source.n_threads), sample)
        for predictor, learner, sample in zip(predictors, refits, samples, strict=True)
    ]
    data = probed(source.data.in_memory()) if source.origin.cross_fitted else samples[0]
    refitted = source.with_models(folds[0].engine, folds, data=data, train=None)
    result = permutation_importance(
        refitted, loss=loss, features=wanted + names, n_repeats=n_repeats
    )
    importance, probe = result.table["importance"], result.table["feature"].isin(names)
    bar = max(importance[probe].max(), 0)
    return replace(
        result,
        table=result.table.assign(probe=probe, beats_noise=importance > bar),
        measure="Permutation importance beside noise",
        notes=(*result.notes, f"The best of {n_probes} random columns scores {bar:.3g}."),
    )
