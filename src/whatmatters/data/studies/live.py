"""Studies that Optuna holds: in memory, or on a database server."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from whatmatters.data.studies.distribution import Distribution, from_optuna
from whatmatters.data.studies.record import Record, pick
from whatmatters.data.studies.study import Study


def is_optuna_study(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("optuna"), "Study", ()))


def is_url(source: Any) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+]+://", source) is not None


def without_password(url: str) -> str:
    """The kind, the host and the database. A password may be in the query too, or hold an @."""
    scheme, _, rest = url.partition("://")
    rest = re.split(r"[?;&]\w+=", rest)[0]
    # With an @ after a query's start, there is no telling which part is the password.
    return f"{scheme}://{rest.rpartition('@')[2] if rest.count('@') == url.count('@') else '...'}"


def read_optuna(study: Any) -> Study:
    record = Record(study.study_name, [direction.name for direction in study.directions])
    record.attributes = {**study.user_attrs, "study:metric_names": study.metric_names}
    trials = study.get_trials(deepcopy=False)
    latest: dict[str, tuple[Any, Distribution]] = {}
    for row, trial in enumerate(trials):
        record.states.append(trial.state.name)
        record.set_values(row, trial.values)
        record.set_constraints(row, trial.system_attrs)
        for name, value in trial.params.items():
            theirs = trial.distributions[name]
            if name not in latest or latest[name][0] != theirs:
                latest[name] = theirs, from_optuna(type(theirs).__name__, vars(theirs))
            record.cells[name][row] = value, latest[name][1]
    return record.to_study([trial.number for trial in trials])


def read_server(url: str, name: str | None) -> Study:
    shown = without_password(url)
    with ExitStack() as stack:
        with _discreetly(shown):
            import optuna

            storage = optuna.storages.RDBStorage(url, skip_table_creation=True)
            stack.callback(storage.engine.dispose)
            stack.callback(storage.remove_session)
            names = optuna.get_all_study_names(storage)
        name = names[pick(names, name, shown)]
        with _discreetly(shown):
            return read_optuna(optuna.load_study(study_name=name, storage=storage))


@contextmanager
def _discreetly(shown: str) -> Iterator[None]:
    """Report only the kind of a failure: drivers quote the URL, or pieces of it, in their text."""
    try:
        yield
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
        raise ValueError(f"{shown} cannot be read ({type(cause).__name__}). {mend}") from None
