"""Optuna's journal: one operation a line, replayed as Optuna replays it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from whatmatters.data.distribution import from_json
from whatmatters.data.study import Study
from whatmatters.io.studies.record import DAMAGE, STATES, Record, decoding, pick

_DIRECTIONS = dict(enumerate(("NOT_SET", "MINIMIZE", "MAXIMIZE")))
_STATES = dict(enumerate(STATES))

Entry = dict[str, Any]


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
    records = list(replay.studies.values())
    record = records[pick([record.name for record in records], name, str(path))]
    with decoding(path):
        return record.to_study(assumed=assumed)


class _Replay:
    """Ids are not stored: they count the studies and the trials that were really created."""

    def __init__(self) -> None:
        self.studies: dict[int, Record] = {}
        self.trials: dict[int, tuple[Record, int]] = {}
        self.names: set[str] = set()
        self.n_studies = 0

    def apply(self, entry: Entry) -> None:
        code = entry["op_code"]
        if code == 0:
            self._create_study(entry)
        elif code in (1, 2, 3, 4):
            if record := self.studies.get(entry["study_id"]):
                self._change_study(code, record, entry)
        elif code in (5, 6, 8, 9):
            record, row = self.trials.get(entry["trial_id"], (None, 0))
            if record and record.states[row] in ("RUNNING", "WAITING"):
                _change_trial(code, record, row, entry)
        elif code not in (7, 10):  # intermediate values, rustuna's discards
            raise ValueError(f"unknown operation {code!r}")

    def _create_study(self, entry: Entry) -> None:
        record = Record(str(entry["study_name"]), [_DIRECTIONS[d] for d in entry["directions"]])
        if record.name not in self.names:
            self.names.add(record.name)
            self.studies[self.n_studies] = record
            self.n_studies += 1

    def _change_study(self, code: int, record: Record, entry: Entry) -> None:
        if code == 1:
            self.names.remove(self.studies.pop(entry["study_id"]).name)
        elif code in (2, 3):
            record.attributes.update(entry["user_attr" if code == 2 else "system_attr"])
        else:
            row = len(record.states)
            self.trials[len(self.trials)] = record, row
            record.states.append(_STATES[entry.get("state", 0)])
            for name, stored in entry.get("params", {}).items():
                record.set_parameter(row, name, stored, from_json(entry["distributions"][name]))
            value = entry.get("value")
            record.set_values(row, entry.get("values") if value is None else [value])
            record.set_constraints(row, entry.get("system_attrs", {}))
            record.set_user_attributes(row, entry.get("user_attrs", {}))


def _change_trial(code: int, record: Record, row: int, entry: Entry) -> None:
    if code == 5:
        name, distribution = entry["param_name"], from_json(entry["distribution"])
        earlier = record.cells.get(name)
        if not earlier or next(iter(earlier.values()))[1].accepts(distribution):
            record.set_parameter(row, name, entry["param_value_internal"], distribution)
    elif code == 8:
        record.set_user_attributes(row, entry["user_attr"])
    elif code == 9:
        record.set_constraints(row, entry["system_attr"])
    elif (state := _STATES[entry["state"]]) != "RUNNING" or record.states[row] != state:
        record.states[row] = state
        record.set_values(row, entry["values"])
