"""Checking what the user passed, and looking up what they named."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Literal, get_args

from whatmatters.text import commanded, setting

Features = str | Iterable[str] | None
Task = Literal["regression", "classification"]
Transform = Literal["auto", "log", "rank"] | None


def spelling(name: object) -> str:
    """What is left of a name without its letter case, its spacing and its characters' width."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def find(name: object, names: Sequence[str], what: str = "feature") -> int:
    """The position of `name`, or an error that offers the nearest real one."""
    if str(name) in names:
        return names.index(str(name))
    spelt = {spelling(known): known for known in names}
    nearest = difflib.get_close_matches(spelling(name), spelt, n=1, cutoff=0)
    hint = f" Did you mean {spelt[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"There is no {what} named {name!r}.{hint}")


def match_name(typed: object, names: Sequence[str], what: str = "column") -> str:
    """The one of `names` that was typed, perhaps in another letter case."""
    alike = [] if typed in names else [name for name in names if spelling(name) == spelling(typed)]
    return alike[0] if len(alike) == 1 else names[find(typed, names, what)]


def as_list(names: Any) -> list[Any]:
    """One name or several."""
    return [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)


def select(features: Features, names: Sequence[str]) -> list[int]:
    """Positions of one name or several, without repeats; None means all."""
    if features is None:
        return list(range(len(names)))
    if not (columns := list(dict.fromkeys(find(name, names) for name in as_list(features)))):
        raise ValueError("features is empty. Name at least one, or pass None for all.")
    return columns


def choose(value: object, choices: Any, argument: str) -> None:
    """Refuse an option that is not among `choices`: a `Literal`, perhaps with None, or a tuple."""
    if value not in (allowed := choices if isinstance(choices, tuple) else _literals(choices)):
        typed = [repr(one) for one in allowed if one is not None or not commanded()]
        name = argument if argument.startswith("-") else setting(argument)
        raise ValueError(f"{name} must be one of {', '.join(typed)}; got {value!r}.")


def _literals(kind: Any) -> list[Any]:
    if parts := get_args(kind):
        return [value for part in parts for value in _literals(part)]
    return [None if kind is type(None) else kind]


def whole_number(value: Any, argument: str, least: int, most: int | None = None) -> int:
    """`value`, unless it is not a whole number in the range."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{argument} must be a whole number {allowed}; got {value!r}.")
    return int(value)


def as_seed(random_state: Any) -> int:
    import numpy as np  # here, since the command's help reads this module

    try:
        return int(np.random.default_rng(random_state).integers(1 << 31))
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be a whole number from 0, or None; got {random_state!r}."
        ) from None
