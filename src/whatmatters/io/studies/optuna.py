"""Optuna's studies: in a journal, in a SQLite file of any schema, in memory or on a server.

Files are read without Optuna, which would write to them and refuses old schemas.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path, PurePath
from typing import Any, TypeVar
from urllib.parse import quote

from whatmatters.data.distribution import Distribution, from_json, from_optuna
from whatmatters.data.study import Study
from whatmatters.io.passwords import without_password
from whatmatters.io.studies.builder import DAMAGE, STATES, StudyBuilder, decoding, pick

_DIRECTIONS = dict(enumerate(("NOT_SET", "MINIMIZE", "MAXIMIZE")))
_STATES = dict(enumerate(STATES))

Entry = dict[str, Any]

_LOCK_TIMEOUT = 30  # seconds to wait for a writer's lock
_INFINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf}
_OF_STUDY = "JOIN trials USING (trial_id) WHERE study_id = ?"

Fetched = dict[str, list[Any]]

T = TypeVar("T")


def read_journal(path: Path, name: str | None) -> Study:
    replay, assumed = _Replay(), ""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            entry = None
            try:
                if line.endswith(b"\n"):
                    entry = json.loads(line)
                    replay.apply(entry)
                    continue
            except DAMAGE as error:
                if entry is not None or lines.read(1):
                    raise ValueError(
                        f"{path} is damaged: line {number:,} is not an entry of an Optuna journal "
                        f"({type(error).__name__}: {error}). Restore the file, or keep only the "
                        "lines before that one."
                    ) from error
            assumed = "The last line is unfinished, as it is while a study runs, and was left out."
            break
    builders = list(replay.studies.values())
    builder = builders[pick([builder.name for builder in builders], name, str(path))]
    with decoding(path):
        return builder.to_study(assumed=assumed)


class _Replay:
    """A journal's operations, one a line, applied as Optuna applies them.

    Ids are not stored: they count the studies and the trials that were really created.
    """

    def __init__(self) -> None:
        self.studies: dict[int, StudyBuilder] = {}
        self.trials: dict[int, tuple[StudyBuilder, int]] = {}
        self.names: set[str] = set()
        self.n_studies = 0

    def apply(self, entry: Entry) -> None:
        code = entry["op_code"]
        if code == 0:
            self._create_study(entry)
        elif code in (1, 2, 3, 4):
            if builder := self.studies.get(entry["study_id"]):
                self._change_study(code, builder, entry)
        elif code in (5, 6, 8, 9):
            builder, row = self.trials.get(entry["trial_id"], (None, 0))
            if builder and builder.states[row] in ("RUNNING", "WAITING"):
                _change_trial(code, builder, row, entry)
        elif code not in (7, 10):  # intermediate values, rustuna's discards
            raise ValueError(f"unknown operation {code!r}")

    def _create_study(self, entry: Entry) -> None:
        builder = StudyBuilder(
            str(entry["study_name"]), [_DIRECTIONS[d] for d in entry["directions"]]
        )
        if builder.name not in self.names:
            self.names.add(builder.name)
            self.studies[self.n_studies] = builder
            self.n_studies += 1

    def _change_study(self, code: int, builder: StudyBuilder, entry: Entry) -> None:
        if code == 1:
            self.names.remove(self.studies.pop(entry["study_id"]).name)
        elif code in (2, 3):
            builder.attributes.update(entry["user_attr" if code == 2 else "system_attr"])
        else:
            row = len(builder.states)
            self.trials[len(self.trials)] = builder, row
            builder.states.append(_STATES[entry.get("state", 0)])
            for name, stored in entry.get("params", {}).items():
                builder.set_parameter(row, name, stored, from_json(entry["distributions"][name]))
            value = entry.get("value")
            builder.set_values(row, entry.get("values") if value is None else [value])
            builder.set_constraints(row, entry.get("system_attrs", {}))
            builder.set_user_attributes(row, entry.get("user_attrs", {}))


def _change_trial(code: int, builder: StudyBuilder, row: int, entry: Entry) -> None:
    if code == 5:
        name, distribution = entry["param_name"], from_json(entry["distribution"])
        earlier = builder.cells.get(name)
        if not earlier or next(iter(earlier.values()))[1].accepts(distribution):
            builder.set_parameter(row, name, entry["param_value_internal"], distribution)
    elif code == 8:
        builder.set_user_attributes(row, entry["user_attr"])
    elif code == 9:
        builder.set_constraints(row, entry["system_attr"])
    elif (state := _STATES[entry["state"]]) != "RUNNING" or builder.states[row] != state:
        builder.states[row] = state
        builder.set_values(row, entry["values"])


def read_sqlite(path: Path, header: bytes, name: str | None) -> Study:
    try:
        name, rows = _fetch_untouched(path, header, name)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise ValueError(
            f"{path} cannot be read as an Optuna study: {error}. If it is a copy, copy it again."
        ) from error
    with decoding(path):
        return _decode(name, rows)


def _fetch_untouched(path: Path, header: bytes, name: str | None) -> tuple[str, Fetched]:
    """Read in place, or from a copy where SQLite would have to write even to read."""
    real = path.resolve()
    # In write-ahead mode a reader makes two side files, unless a writer has made them already.
    if header[18:19] != b"\x02" or all(Path(f"{real}-{end}").exists() for end in ("wal", "shm")):
        try:
            return _fetch(f"{_uri(real)}?mode=ro&readonly_shm=1", name, path)
        except sqlite3.OperationalError as error:
            # A writer that was killed leaves a transaction to roll back.
            if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY"):
                raise
    with tempfile.TemporaryDirectory() as folder:
        for end in ("", "-wal", "-journal"):
            if Path(f"{real}{end}").exists():
                shutil.copyfile(f"{real}{end}", Path(folder, f"study{end}"))
        return _fetch(_uri(Path(folder, "study")), name, path)


def _uri(path: PurePath) -> str:
    """Unlike in `as_uri`, a network drive's server stays in the path: SQLite refuses a host."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def _fetch(uri: str, name: str | None, path: Path) -> tuple[str, Fetched]:
    """One study's rows, in one short transaction, so that a running study hardly waits."""
    with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT)) as database:
        database.execute("BEGIN")
        columns = {
            f"{table}.{column}"
            for table in ("studies", "trials", "trial_values")
            for _, column, *_ in database.execute(f"PRAGMA table_info({table})")
        }
        if "studies.study_name" not in columns:
            raise ValueError(
                f"{path} is a SQLite database, but not Optuna's. Export the table as CSV."
            )
        studies = database.execute("SELECT study_id, study_name FROM studies ORDER BY 1").fetchall()
        key, name = studies[pick([str(known) for _, known in studies], name, str(path))]
        queries = _queries(columns).items()
        return str(name), {part: database.execute(sql, [key]).fetchall() for part, sql in queries}


def _queries(columns: set[str]) -> dict[str, str]:
    number = "number" if "trials.number" in columns else "NULL"
    kind = "value_type" if "trial_values.value_type" in columns else "NULL"
    queries = {
        "directions": (
            "SELECT direction FROM study_directions WHERE study_id = ? ORDER BY objective"
        ),
        "attributes": (
            "SELECT key, value_json FROM study_user_attributes WHERE study_id = ?1 "
            "AND key = 'objective_names' UNION ALL "
            "SELECT key, value_json FROM study_system_attributes WHERE study_id = ?1 "
            "AND key = 'study:metric_names'"
        ),
        "trials": f"SELECT trial_id, {number}, state FROM trials WHERE study_id = ? ORDER BY 1",
        "parameters": (
            "SELECT trial_id, param_name, param_value, distribution_json "
            f"FROM trial_params {_OF_STUDY} ORDER BY param_id"
        ),
        "values": f"SELECT trial_id, objective, value, {kind} FROM trial_values {_OF_STUDY}",
        "constraints": (
            f"SELECT trial_id, key, value_json FROM trial_system_attributes {_OF_STUDY} "
            "AND key LIKE 'constraints%'"
        ),
        "user attributes": (  # but for the long ones, in which Tunny stores geometry
            f"SELECT trial_id, key, value_json FROM trial_user_attributes {_OF_STUDY} "
            "AND (key LIKE 'constraint%' OR length(value_json) < 64)"
        ),
    }
    if "trials.value" in columns:  # before Optuna 2.4, trial_values held intermediate values
        queries["directions"] = "SELECT direction FROM studies WHERE study_id = ?"
        queries["values"] = "SELECT trial_id, 0, value, NULL FROM trials WHERE study_id = ?"
    return queries


def _decode(name: str, rows: Fetched) -> Study:
    builder = StudyBuilder(name, [direction for (direction,) in rows["directions"]])
    builder.attributes = {key: json.loads(text) for key, text in rows["attributes"]}
    builder.states = [STATES[STATES.index(state)] for *_, state in rows["trials"]]
    row = {trial: position for position, (trial, *_) in enumerate(rows["trials"])}
    for trial, parameter, stored, text in rows["parameters"]:
        if stored is not None:  # SQLite stores NaN as NULL
            builder.set_parameter(row[trial], parameter, stored, from_json(text))
    for trial, objective, value, kind in rows["values"]:
        if (value := _INFINITE.get(kind, value)) is not None:
            builder.values[objective][row[trial]] = value
    for trial, key, text in rows["constraints"]:
        builder.set_constraints(row[trial], {key: json.loads(text)})
    for trial, key, text in rows["user attributes"]:
        builder.set_user_attributes(row[trial], {key: json.loads(text)})
    numbers = [number for _, number, _ in rows["trials"]]
    return builder.to_study(None if None in numbers else numbers)


def is_optuna_study(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("optuna"), "Study", ()))


def read_optuna(study: Any) -> Study:
    builder = StudyBuilder(study.study_name, [direction.name for direction in study.directions])
    builder.attributes = {**study.user_attrs, "study:metric_names": study.metric_names}
    trials = study.get_trials(deepcopy=False)
    latest: dict[str, tuple[Any, Distribution]] = {}
    for row, trial in enumerate(trials):
        builder.states.append(trial.state.name)
        builder.set_values(row, trial.values)
        builder.set_constraints(row, trial.system_attrs)
        builder.set_user_attributes(row, trial.user_attrs)
        for name, value in trial.params.items():
            theirs = trial.distributions[name]
            if name not in latest or latest[name][0] != theirs:
                latest[name] = theirs, from_optuna(type(theirs).__name__, vars(theirs))
            builder.cells[name][row] = value, latest[name][1]
    return builder.to_study([trial.number for trial in trials])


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
