"""Dummy columns, such as `kind_p` and `kind_q`, as the one categorical feature that they code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Bools, Ints
from whatmatters.data.table import Table, as_table, frame_of
from whatmatters.text import listed, quoted

REST = "(other)"  # the level of a row with no dummy set, as where the first was dropped

# Between a feature and its level, as pandas, scikit-learn, formulas and spreadsheets write it.
_SEPARATOR = re.compile(r"\[(?:T\.)?|(?:[_=:\s]|\.(?!\d)|(?<!\d)\.)+")
_CHANCE = 0.01  # that unrelated flags would never meet in so many rows
_FEW_ROWS = 8
_GLANCE = 256  # rows that are checked first, to reject most sets cheaply
_STRAYS = 3  # flags that may share the name of a full set of dummies


@dataclass(frozen=True)
class DummySet:
    name: str
    members: tuple[str, ...]
    levels: tuple[str, ...]

    def codes(self, table: Table) -> Ints | None:
        """Each row's level, from 1, or 0 for none. None unless each row has at most one."""
        flags = _flags(table, [table.names.index(name) for name in self.members])
        if flags is None or flags.sum(axis=0).max() > 1:
            return None
        return (flags.argmax(axis=0) + 1) * flags.any(axis=0)


@dataclass(frozen=True, eq=False)
class Dummies:
    """Between the model's own columns and the features, which are always a pandas frame."""

    sets: tuple[DummySet, ...]
    like: Table  # a row as the model takes it

    @cached_property
    def owners(self) -> dict[str, str]:
        """The feature of each dummy column."""
        return {member: one.name for one in self.sets for member in one.members}

    @property
    def note(self) -> str:
        names = [one.name for one in self.sets]
        return f"Dummy columns count as one feature: {listed(names)}."

    def fold(self, table: Table, argument: str = "X") -> Table:
        """Each set stands where its first member did."""
        columns: dict[str, Any] = {}
        for j, name in enumerate(table.names):
            columns[self.owners.get(name, name)] = None if name in self.owners else table.array(j)
        for one in self.sets:
            if (codes := one.codes(table)) is None:
                raise ValueError(
                    f"{listed(one.members)} are the dummies of {quoted(one.name)}, so each row of "
                    f"{argument} needs a 1 in at most one and 0 in the others. If they are not "
                    "dummies, pass dummies=False."
                )
            columns[one.name] = pd.Categorical.from_codes(codes, [REST, *one.levels])
        frame = frame_of(list(columns.values()), list(columns))
        if isinstance(table.native, pd.DataFrame):
            frame.index = table.native.index
        return as_table(frame).with_offset(table.offset)

    def sources(self, features: Sequence[str]) -> dict[int, int]:
        """For each of the model's columns, its feature's position, unless that was left out."""
        position = {name: j for j, name in enumerate(features)}
        named = enumerate(self.owners.get(name, name) for name in self.like.names)
        return {k: position[name] for k, name in named if name in position}

    def unfold(self, table: Table) -> Table:
        """The model's own columns. Features may have been left out, and numbers added last."""
        sources = self.sources(table.names)
        like = (
            self.like if len(sources) == len(self.like.names) else self.like.with_only([*sources])
        )
        code = {name: k for one in self.sets for k, name in enumerate(one.members, 1)}
        columns = [
            _as_type(table.array(j).codes == code[name], like.dtype(k))
            if name in code
            else table.array(j)
            for k, (name, j) in enumerate(zip(like.names, sources.values(), strict=True))
        ]
        rows = like.holding(columns)
        if added := sorted(set(range(len(table.names))) - set(sources.values())):
            more = np.column_stack([table.values(j) for j in added])
            rows = rows.with_more([table.names[j] for j in added], more)
        return rows.with_offset(table.offset)

    def unfold_frame(self, frame: pd.DataFrame) -> Any:
        return self.unfold(as_table(frame)).native


def _as_type(flags: Bools, dtype: Any) -> Any:
    return (
        flags.astype(dtype) if isinstance(dtype, np.dtype) else pd.Series(flags).astype(dtype).array
    )


def _flags(table: Table, columns: Sequence[int]) -> Bools | None:
    """(columns, rows), unless they hold anything but 0 and 1."""
    flags = np.empty((len(columns), len(table)), bool)
    for k, j in enumerate(columns):
        values = table.values(j)
        if values.dtype.kind not in "biuf":
            return None
        np.equal(values, 1, out=flags[k])
        if not np.array_equal(values, flags[k]):
            return None
    return flags


def find_dummies(table: Table, *more: Table, taken_names: Sequence[str] = ()) -> Dummies | None:
    """The sets among `table`'s columns that are dummies there and in `more` rows."""
    if sparse.issparse(table.native) or not (stems := _stems(table)):
        return None
    tables, taken, sets = [table, *more], set[int](), list[DummySet]()
    glance = table.take(np.arange(min(_GLANCE, len(table))))
    for strays in 0, _STRAYS:
        for columns in stems:
            free = [j for j in columns if j not in taken]
            if _exclusive([glance], free, strays) and (found := _exclusive(tables, free, strays)):
                members, counts = found
                if _are_dummies(counts, sum(map(len, tables)), full_only=members != free):
                    taken.update(members)
                    sets.append(
                        _named(
                            [table.names[j] for j in members], [*table.names, *taken_names], sets
                        )
                    )
    return Dummies(tuple(sets), table.take(np.zeros(1, int))) if sets else None


def _stems(table: Table) -> list[list[int]]:
    """Columns that begin with 0s and 1s and whose names begin alike, the shortest stem first."""
    sharing = defaultdict(list)
    for j, name in enumerate(table.names):
        for cut in _SEPARATOR.finditer(name, 1):
            sharing[name[: cut.end()]].append(j)
    stems = sorted((stem for stem, columns in sharing.items() if len(columns) > 1), key=len)
    if not stems:
        return []
    first = np.asarray(table.take(np.arange(min(2, len(table)))).native).T

    @cache
    def may_be_flag(j: int) -> bool:
        plain = all(
            isinstance(v, int | float | np.number | np.bool_) and v in (0, 1) for v in first[j]
        )
        return plain and _flags(table, [j]) is not None

    flags = ([j for j in sharing[stem] if may_be_flag(j)] for stem in stems)
    return [columns for columns in flags if len(columns) > 1]


def _exclusive(
    tables: Sequence[Table], columns: list[int], strays: int
) -> tuple[list[int], Ints] | None:
    """Two or more of the columns that never meet in a row, with how often each is set."""
    parts = [flags for table in tables if (flags := _flags(table, columns)) is not None]
    if len(parts) < len(tables):
        return None
    flags = np.concatenate(parts, axis=1)
    for _ in range(strays + 1):
        if len(columns) < 2:
            break
        if not (crowded := flags.sum(axis=0) > 1).any():
            return columns, flags.sum(axis=1)
        worst = int(flags[:, crowded].sum(axis=1).argmax())
        columns, flags = columns[:worst] + columns[worst + 1 :], np.delete(flags, worst, axis=0)
    return None


def _are_dummies(counts: Ints, n_rows: int, full_only: bool) -> bool:
    """Whether flags that never meet do so by more than chance, as rare ones may."""
    if np.count_nonzero(counts) < 2 or n_rows < _FEW_ROWS:
        return False
    if counts.sum() == n_rows or full_only:
        return bool(counts.sum() == n_rows)
    rates = counts / n_rows
    at_most_one = np.log1p(-rates).sum() + np.log1p((rates / (1 - rates)).sum())
    return bool(n_rows * at_most_one < np.log(_CHANCE))


def _named(members: list[str], names: Sequence[str], others: list[DummySet]) -> DummySet:
    """By the longest stem that leaves every member a level."""
    shared = members[0][: [len(set(each)) > 1 for each in zip_longest(*members)].index(True)]
    cuts = [cut for cut in _SEPARATOR.finditer(members[0], 1) if cut.end() <= len(shared)]
    cuts = cuts or list(_SEPARATOR.finditer(shared, 1))
    cut = next((cut for cut in cuts[::-1] if cut.end() < min(map(len, members))), cuts[0])
    name, closing = shared[: cut.start()], "]" * cut.group().startswith("[")
    while name in names or any(name == other.name for other in others):
        name += "_*"
    levels = [member[cut.end() :].removesuffix(closing) for member in members]
    if len({REST, *levels}) <= len(levels):
        levels = members
    return DummySet(name, tuple(members), tuple(levels))
