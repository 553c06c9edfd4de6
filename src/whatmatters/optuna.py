"""A drop-in for Optuna's importance evaluators."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
from optuna.importance import BaseImportanceEvaluator

from whatmatters.api import analyze
from whatmatters.arguments import choose, find
from whatmatters.data.study import Study
from whatmatters.errors import TooFewRows
from whatmatters.importance.variance.region import Over
from whatmatters.io.studies import read_study
from whatmatters.screening.draft import MIN_ROWS

Share = Literal["main", "total"]


class ImportanceEvaluator(BaseImportanceEvaluator):
    """Shares of the objective's variance, for ``get_param_importances`` and its plots.

    They are those of ``analyze(study).variance_importance()``, which also gives the intervals
    and the fit. Log scales are honoured and conditional parameters are kept. With several
    objectives and no ``target``, a share is the mean over them. With too few trials it warns
    and ranks nothing; with a low fit it warns.

    Parameters
    ----------
    share : {"main", "total"}
        What a parameter explains alone, as in fANOVA, or with its interactions too.
    over : {"space", "data", "best"}
        Where the parameters vary; see `variance_importance`. With ``target``, the best trials
        are those where it is lowest.
    n_jobs, random_state
        As in `analyze`.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    >>> study.optimize(lambda t: t.suggest_float("x", 0, 1) + t.suggest_float("y", 0, 9), 30)
    >>> list(optuna.importance.get_param_importances(study, evaluator=ImportanceEvaluator()))
    ['y', 'x']
    """

    def __init__(
        self,
        *,
        share: Share = "main",
        over: Over = "space",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        choose(share, Share, "share")
        choose(over, Over, "over")
        self.share, self.over, self.n_jobs, self.random_state = share, over, n_jobs, random_state

    def evaluate(
        self,
        study: Any,
        params: list[str] | None = None,
        *,
        target: Callable[[Any], float] | None = None,
    ) -> dict[str, float]:
        """Each parameter's share, largest first. The model sees those outside `params` too."""
        if params is not None and not isinstance(params, list | tuple):
            raise TypeError(f"params must be a list of names; got {params!r}.")
        ours = _with_target(study, target)
        names = ours.objectives if target is None else ours.objectives[:1]
        used = ours.inputs[ours.trials["state"] == "COMPLETE"].count()
        columns = {ours.renamed.get(name, name): name for name in used.index[used > 0]}
        known = list(columns)
        wanted = known if params is None else [known[find(p, known, "parameter")] for p in params]
        if params is not None and not wanted:
            return {}
        try:
            each = [shares for name in names if (shares := self._shares(ours, name))]
        except TooFewRows as error:
            warnings.warn(f"Nothing is ranked. {error}", stacklevel=3)
            return {}
        shares = pd.DataFrame(each, dtype=float).fillna(0).mean()
        found = {name: float(shares.get(columns[name], 0)) for name in wanted}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def _shares(self, study: Study, name: str) -> dict[str, float]:
        complete = study.trials["state"] == "COMPLETE"
        varies = study.inputs[complete].nunique(dropna=False).gt(1).any()
        if complete.sum() >= MIN_ROWS and (
            not varies or study.trials[name][complete].nunique() == 1
        ):
            warnings.warn("The objective or every parameter is constant.", stacklevel=4)
            return {}
        ex = analyze(
            study, name, task="regression", n_jobs=self.n_jobs, random_state=self.random_state
        )
        result = ex.variance_importance(over=self.over)
        if result.fit and result.fit.grade == "low":
            warnings.warn(f"These importances rest on a {result.fit}.", stacklevel=4)
        return result.to_frame().set_index("feature")[self.share].to_dict()


def _with_target(study: Any, target: Callable[[Any], float] | None) -> Study:
    """The study, with the values to explain as its first objective."""
    ours = read_study(study)
    if target is None:
        return ours
    frame = ours.to_frame()
    trials = study.get_trials(deepcopy=False)
    values = {t.number: float(target(t)) for t in trials if t.state.name == "COMPLETE"}
    frame[ours.objectives[0]] = frame["number"].map(values).astype(float)
    return replace(ours, trials=frame, directions=["minimize", *ours.directions[1:]])
