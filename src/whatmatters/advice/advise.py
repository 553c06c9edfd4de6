"""`advise`: read the trials, model them, find where the best may lie, and decide."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.advice import words
from whatmatters.advice.decisions import Decision, decide
from whatmatters.advice.evidence import gather_evidence
from whatmatters.advice.optima import along_front, plausible_optima
from whatmatters.advice.trials import Directions, read_trials
from whatmatters.engines.threads import one_blas_thread
from whatmatters.io.studies import read_study
from whatmatters.results.advice import Advice


def advise(study: Any, *, direction: Directions = None, random_state: int = 0) -> Advice:
    """Say what to do with each parameter in the next study: keep, narrow, widen or freeze it.

    One decision covers all objectives, constraints, failures and pruning. Where the trials
    cannot tell, it is to keep.

    Parameters
    ----------
    study : Study, or whatever `read_study` takes
    direction : str, list or dict, optional
        ``"minimize"`` or ``"maximize"``, for all objectives or for each. A dict by name also
        chooses the objectives, and may name a user attribute. A table of trials needs this only
        where neither its trend nor the objective's name tells.
    random_state : int
        Seeds the draws of plausible objectives.

    Returns
    -------
    Advice

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> depth, colour = np.random.default_rng(0).random((2, 40))
    >>> trials = {"in:depth": depth, "in:colour": colour, "out:cost": (depth - 0.3) ** 2}
    >>> advise(pd.DataFrame(trials)).to_frame()[["parameter", "action"]]
      parameter  action
    0     depth  narrow
    1    colour  freeze
    """
    study, rng = read_study(study), np.random.default_rng(random_state)
    trials = read_trials(study, direction, rng)
    with one_blas_thread:
        evidence = gather_evidence(trials, rng)
        optima = plausible_optima(trials, evidence, rng)
        front = along_front(trials, evidence, optima)
    decisions = decide(trials, evidence, optima)
    table = pd.DataFrame([_row(d, words.reason(d, trials, evidence, front)) for d in decisions])
    shown = study.trials.assign(**{name: study.results[name] for name in trials.directions})
    return Advice(
        table=table,
        fit=None,
        notes=words.notes(trials, evidence),
        study=study,
        directions=trials.directions,
        searched={d.axis.name: d.axis.range for d in decisions},
        space={d.axis.name: d.range for d in decisions},
        beyond={
            d.axis.name: "lower" if d.bound < 0 else "higher"
            for d in decisions
            if d.action == "widen"
        },
        best=shown.iloc[trials.rows[trials.best]].reset_index(drop=True),
        along_front=front,
        failures=words.failures(study, trials, evidence),
    )


def _row(decision: Decision, reason: str) -> dict[str, Any]:
    choices = decision.range.choices
    return {
        "parameter": decision.axis.name,
        "action": decision.action,
        "low": decision.range.low,
        "high": decision.range.high,
        "choices": None if choices is None else list(choices),
        "drives": decision.drives,
        "reason": reason,
    }
