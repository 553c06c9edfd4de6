"""Building a study column by column, from any of Optuna's storages or from Ax's snapshot."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import find
from whatmatters.data.distribution import Distribution, widest
from whatmatters.data.study import Study, are_plain, assemble
from whatmatters.text import choices, option

STATES = ("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING")
# What decoding raises when the stored values are not of the kind that Optuna writes.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

# Tunny keeps them in a user attribute, as do Optuna's examples.
USER_CONSTRAINT = r"(?i:constraints?)(?:_(\d+))?"

_LISTED = 50

Cells = dict[int, tuple[Any, Distribution]]


class StudyBuilder:
    """One study while it is being read. A trial is known by its row."""

    def __init__(self, name: str, directions: Sequence[str]) -> None:
        self.name = name
        self.directions = [
            word.lower() if word in ("MINIMIZE", "MAXIMIZE") else None for word in directions
        ]
        self.attributes: dict[str, Any] = {}
        self.states: list[str] = []
        self.cells: dict[str, Cells] = defaultdict(dict)
        self.values: list[dict[int, float]] = [{} for _ in directions]
        self.constraints: dict[int, dict[str, list[float]]] = defaultdict(dict)
        self.user_constraints: dict[int, dict[str, list[float]]] = defaultdict(dict)
        self.user_numbers: dict[str, dict[int, float]] = defaultdict(dict)

    def set_parameter(self, row: int, name: str, stored: Any, distribution: Distribution) -> None:
        """`stored` is the number itself, or the position of a choice."""
        choices = distribution.choices
        value = float(stored) if choices is None else choices[int(stored)]
        self.cells[name][row] = value, distribution

    def set_values(self, row: int, values: Sequence[float] | None) -> None:
        if values is not None:
            for column, value in zip(self.values, values, strict=True):
                column[row] = float(value)

    def set_constraints(self, row: int, system_attributes: Mapping[str, Any]) -> None:
        for key, value in system_attributes.items():
            kind, _, name = key.partition(":")
            if kind == "constraints" and value is not None:
                self.constraints[row][name] = np.array(value, float).ravel().tolist()

    def set_user_attributes(self, row: int, user_attributes: Mapping[str, Any]) -> None:
        for key, value in user_attributes.items():
            if match := re.fullmatch(USER_CONSTRAINT, str(key)):
                self.user_constraints[row][match[1] or ""] = _as_numbers(value)
            elif (not isinstance(value, list | tuple) or len(value) == 1) and (
                numbers := _as_numbers(value)
            ):
                self.user_numbers[str(key)][row] = numbers[0]

    def to_study(self, numbers: Sequence[int] | None = None, assumed: str = "") -> Study:
        size = len(self.states)
        columns = {str(name): _parameter(cells, size) for name, cells in self.cells.items()}
        values = [_numbers(column, size) for column in self.values]
        return assemble(
            self.name,
            np.arange(size) if numbers is None else np.array(numbers, int),
            self.states,
            [(name, column) for name, (column, _) in columns.items()],
            list(zip(self._objectives(), values, strict=True)),
            directions=self.directions,
            distributions=[distribution for _, distribution in columns.values()],
            constraints=(self.constraints[k] or self.user_constraints[k] for k in range(size)),
            attributes=[(key, _numbers(x, size)) for key, x in self.user_numbers.items()],
            assumed=assumed,
        )

    def _objectives(self) -> list[str]:
        count = len(self.directions)
        for key in ("study:metric_names", "objective_names"):  # the second is old Tunny's
            names = self.attributes.get(key)
            names = names.split(",") if isinstance(names, str) else names
            if isinstance(names, list | tuple) and len(names) == count:
                return list(map(str, names))
        return ["value"] if count == 1 else [f"value_{k}" for k in range(count)]


def _as_numbers(value: Any) -> list[float]:
    """A number or a list of them, which Tunny writes as text. Nothing, for any other value."""
    parts = value if isinstance(value, list | tuple | np.ndarray) else [value]
    try:
        return [] if any(isinstance(part, bool) for part in parts) else list(map(float, parts))
    except (TypeError, ValueError, OverflowError):
        return []


def _numbers(by_row: Mapping[int, float], size: int) -> Any:
    column = np.full(size, np.nan)
    column[list(by_row)] = list(by_row.values())
    return column


def _parameter(cells: Cells, size: int) -> tuple[Any, Distribution]:
    """A parameter's column, and one distribution that covers all of its trials."""
    values, each = zip(*cells.values(), strict=True)
    declared = list({id(distribution): distribution for distribution in each}.values())
    if all(distribution.choices is None for distribution in declared):
        column, merged = _numbers(dict(zip(cells, values, strict=True)), size), widest(declared)
        whole = merged.integer and (np.abs(column) < 2**63).all()
        return column.astype(np.int64) if whole else column, merged
    offered = [choice for distribution in declared for choice in distribution.choices or ()]
    choices = tuple({repr(choice): choice for choice in (*offered, *values)}.values())
    picked = [cells[row][0] if row in cells else np.nan for row in range(size)]
    # A choice of NaN must be another object than the NaN that marks a gap.
    for row, value in zip(cells, values, strict=True):
        if value is np.nan:
            picked[row] = float("nan")
    column = pd.Series(picked, dtype=None if are_plain(choices) else object)
    return column, Distribution(choices=choices)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Blame the file for stored values that make no study."""
    try:
        yield
    except DAMAGE as error:
        raise ValueError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or copy it again."
        ) from error


def pick(names: Sequence[str], name: str | None, source: str) -> int:
    """The position of the study that was asked for, or of the only one."""
    if not names:
        raise ValueError(f"{source} holds no study.")
    if name is None and len(names) > 1:
        raise ValueError(
            f"{source} holds {len(names):,} studies: {choices(names, _LISTED)}. "
            f"Choose one with {option('name', flag='--study')}."
        )
    try:
        return 0 if name is None else find(name, names, "study")
    except ValueError as error:
        raise ValueError(f"{error} {source} holds {choices(names, _LISTED)}.") from None
