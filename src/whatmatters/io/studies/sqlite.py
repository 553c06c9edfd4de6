"""Optuna's SQLite files, of every schema. Optuna itself would write to them."""

from __future__ import annotations

import json
import math
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from whatmatters.data.distribution import from_json
from whatmatters.data.study import Study
from whatmatters.io.studies.record import STATES, Record, decoding, pick

_PATIENCE = 30  # seconds to wait for a writer's lock
_INFINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf}
_OF_STUDY = "JOIN trials USING (trial_id) WHERE study_id = ?"

Fetched = dict[str, list[Any]]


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
    with closing(sqlite3.connect(uri, uri=True, timeout=_PATIENCE)) as database:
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
    record = Record(name, [direction for (direction,) in rows["directions"]])
    record.attributes = {key: json.loads(text) for key, text in rows["attributes"]}
    record.states = [STATES[STATES.index(state)] for *_, state in rows["trials"]]
    row = {trial: position for position, (trial, *_) in enumerate(rows["trials"])}
    for trial, parameter, stored, text in rows["parameters"]:
        if stored is not None:  # SQLite stores NaN as NULL
            record.set_parameter(row[trial], parameter, stored, from_json(text))
    for trial, objective, value, kind in rows["values"]:
        if (value := _INFINITE.get(kind, value)) is not None:
            record.values[objective][row[trial]] = value
    for trial, key, text in rows["constraints"]:
        record.set_constraints(row[trial], {key: json.loads(text)})
    for trial, key, text in rows["user attributes"]:
        record.set_user_attributes(row[trial], {key: json.loads(text)})
    numbers = [number for _, number, _ in rows["trials"]]
    return record.to_study(None if None in numbers else numbers)
