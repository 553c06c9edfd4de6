"""Studies that Optuna holds: in memory, or on a database server."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from whatmatters.data.distribution import Distribution, from_optuna
from whatmatters.data.study import Study
from whatmatters.io.passwords import without_password
from whatmatters.io.studies.record import Record, pick

T = TypeVar("T")


def is_optuna_study(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("optuna"), "Study", ()))


def read_optuna(study: Any) -> Study:
    record = Record(study.study_name, [direction.name for direction in study.directions])
    record.attributes = {**study.user_attrs, "study:metric_names": study.metric_names}
    trials = study.get_trials(deepcopy=False)
    latest: dict[str, tuple[Any, Distribution]] = {}
    for row, trial in enumerate(trials):
        record.states.append(trial.state.name)
        record.set_values(row, trial.values)
        record.set_constraints(row, trial.system_attrs)
        record.set_user_attributes(row, trial.user_attrs)
        for name, value in trial.params.items():
            theirs = trial.distributions[name]
            if name not in latest or latest[name][0] != theirs:
                latest[name] = theirs, from_optuna(type(theirs).__name__, vars(theirs))
            record.cells[name][row] = value, latest[name][1]
    return record.to_study([trial.number for trial in trials])


def read_server(url: str, name: str | None) -> Study:
    shown = without_password(url)

    def connect() -> tuple[list[str], Callable[[str], Study]]:
        import optuna

        storage = optuna.storages.RDBStorage(url, skip_table_creation=True)
        stack.callback(storage.engine.dispose)
        stack.callback(storage.remove_session)
        return (
            optuna.get_all_study_names(storage),
            lambda name: read_optuna(optuna.load_study(study_name=name, storage=storage)),
        )

    with ExitStack() as stack:
        names, load = _discreetly(connect, shown)
        chosen = names[pick(names, name, shown)]
        return _discreetly(lambda: load(chosen), shown)


def _discreetly(step: Callable[[], T], shown: str) -> T:
    """Report only the kind of a failure: drivers quote the URL, or pieces of it, in their text."""
    try:
        return step()
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, ImportError):
            mend = f"It needs the package {cause.name or 'of its driver'}. Install that."
        elif isinstance(error, RuntimeError):
            mend = "Its tables are another Optuna version's. Install that one, or upgrade a copy."
        else:
            mend = (
                "Check that the server is running, that the address, user and password are right, "
                "and that the database holds Optuna's tables."
            )
        message = f"{shown} cannot be read ({type(cause).__name__}). {mend}"
    raise ValueError(message)  # out here, it carries no trace of the driver's error
