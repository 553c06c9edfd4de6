"""Names that differ only in how they were typed."""

import unicodedata
from collections.abc import Sequence

from whatmatters.data.names import find


def spelling(name: object) -> str:
    """What is left of a name without its letter case, its spacing and its characters' width."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def meant(typed: object, names: Sequence[str], what: str = "column") -> str:
    """The one of `names` that was typed, perhaps in another letter case."""
    alike = [] if typed in names else [name for name in names if spelling(name) == spelling(typed)]
    return alike[0] if len(alike) == 1 else names[find(typed, names, what)]
