"""An Optuna sampler that keeps a study within an advised space.

The objective still asks for the old ranges, and a sampler takes its space from the old trials. So
the base sampler runs a second study, in memory, whose trials have the advised ranges.
"""

from __future__ import annotations

import threading
from copy import copy
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState

_OLD_CONSTRAINTS = "constraints"  # the system attribute in which a constraints_func leaves them


class AdvisedSampler(optuna.samplers.BaseSampler):
    def __init__(
        self, space: dict[str, Any], frozen: set[str], first: list[dict[str, Any]], base: Any
    ) -> None:
        if base is not None and not isinstance(base, optuna.samplers.BaseSampler):
            raise TypeError(f"base must be an Optuna sampler, such as TPESampler(); got {base!r}.")
        self.space, self.frozen, self.first, self.base = space, frozen, first, base
        self.inner: Any = None
        self.asked: dict[int, Any] = {}  # the inner trial for each of the study's that is running
        self.copied: set[int] = set()
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"lock": threading.RLock()}

    def reseed_rng(self) -> None:
        if self.base is not None:
            self.base.reseed_rng()

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, name: str, declared: Any) -> Any:
        with self.lock:
            if trial.number not in self.asked:
                self._catch_up(study)
                self.asked[trial.number] = self.inner.ask()
            inner, own = self.asked[trial.number], self._advised(name, declared)
            if isinstance(own, CategoricalDistribution):
                return inner.suggest_categorical(name, own.choices)
            suggest = inner.suggest_int if isinstance(own.low, int) else inner.suggest_float
            return suggest(name, own.low, own.high, step=own.step, log=own.log)

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        with self.lock:
            if self.base is not None:  # which may record the trial's constraints
                self.base.after_trial(study, trial, state, values)
            if (inner := self.asked.pop(trial.number, None)) is None:
                return
            self.copied.add(trial.number)
            for key, value in trial.user_attrs.items():
                inner.set_user_attr(key, value)
            for key, value in getattr(trial, "constraints", {}).items():
                inner.set_constraint(key, value)
            for step, value in (
                trial.intermediate_values.items() if len(study.directions) == 1 else ()
            ):
                inner.report(value, step)
            self.inner.tell(inner, values if state == TrialState.COMPLETE else None, state)

    def _catch_up(self, study: Any) -> None:
        """Give the inner study the trials that it lacks: old ones, and other workers'."""
        finished = study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))
        is_new = self.inner is None
        if is_new:
            if self.base is None and any(_OLD_CONSTRAINTS in t.system_attrs for t in finished):
                raise ValueError(
                    "This study's constraints come from its sampler's constraints_func. Pass that "
                    "sampler, as in advice.sampler(study.sampler), so that they are still recorded."
                )
            self.inner = optuna.create_study(
                study_name="advised space", sampler=_unused(self.base), directions=study.directions
            )
        for trial in finished:
            if trial.number not in self.copied and (moved := self._moved(trial)):
                self.inner.add_trial(moved)
            self.copied.add(trial.number)
        declared = {n: d for trial in finished for n, d in trial.distributions.items()}
        for settings in self.first * is_new:
            fitted = {
                n: x
                for n, x in settings.items()
                if n in declared and self._holds(n, x, declared[n])
            }
            self.inner.enqueue_trial(fitted, skip_if_exists=True)

    def _moved(self, trial: Any) -> Any:
        """The trial with the advised ranges and the frozen values, or None if it lies outside."""
        space = {name: self._advised(name, own) for name, own in trial.distributions.items()}
        settings = dict(trial.params)
        for name, own in space.items():
            if own.single() and name in self.frozen:
                settings[name] = own.choices[0] if hasattr(own, "choices") else own.low
            elif not self._holds(name, settings[name], trial.distributions[name]):
                return None
        return optuna.trial.create_trial(
            state=trial.state,
            values=trial.values,
            params=settings,
            distributions=space,
            user_attrs=trial.user_attrs,
            system_attrs={
                k: v for k, v in trial.system_attrs.items() if k.startswith("constraint")
            },
            intermediate_values=trial.intermediate_values,
        )

    def _holds(self, name: str, value: Any, declared: Any) -> bool:
        return _allows(self._advised(name, declared), value)

    def _advised(self, name: str, declared: Any) -> Any:
        """The part of what the objective asks for that the advice allows, or else all of it."""
        if (advised := self.space.get(name)) is None:
            return declared
        if isinstance(declared, CategoricalDistribution):
            kept = [c for c in declared.choices if _allows(advised, c)]
            return CategoricalDistribution(kept) if kept else declared
        if isinstance(advised, CategoricalDistribution):
            return declared
        low, high = max(advised.low, declared.low), min(advised.high, declared.high)
        if step := declared.step:
            first, last = (round((end - declared.low) / step) for end in (low, high))
            low, high = (type(step)(f"{declared.low + k * step:.14g}") for k in (first, last))
        if low > high:
            return declared
        return type(declared)(low, high, log=declared.log, step=step)


def _allows(advised: Any, choice: Any) -> bool:
    if isinstance(advised, CategoricalDistribution):
        return repr(choice) in map(repr, advised.choices) or choice in advised.choices
    return isinstance(choice, int | float) and advised.low <= choice <= advised.high


def _unused(base: Any) -> Any:
    """A copy without what a sampler remembers of the study that it has served."""
    if (fresh := copy(base)) is not None:
        for name, kept in vars(base).items():
            if hasattr(kept, "calculate"):  # one of Optuna's search spaces
                setattr(fresh, name, type(kept)(getattr(kept, "_include_pruned", False)))
        fresh._cached_study_id = None  # under which genetic samplers keep their generation
    return fresh
