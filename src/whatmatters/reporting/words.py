"""Names as a reader says them."""

from __future__ import annotations

from collections.abc import Sequence

from whatmatters.data.text import printable
from whatmatters.subject import Subject


def quoted(name: object) -> str:
    return f"'{printable(name, 60)}'"


def listed(names: Sequence[object], most: int = 5) -> str:
    """'a', 'b' and 'c', or the first few and how many more."""
    parts = [*map(quoted, names[:most]), *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def nouns(subject: Subject) -> tuple[str, str]:
    """What the rows and a column are called."""
    return ("rows", "feature") if subject.study is None else ("trials", "parameter")
