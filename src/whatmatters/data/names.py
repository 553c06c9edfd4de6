"""Looking up what the user named."""

import difflib
from collections.abc import Sequence


def find(name: object, names: Sequence[str], what: str = "feature") -> int:
    """The position of `name`, or an error that offers the nearest real one."""
    if str(name) in names:
        return names.index(str(name))
    folded = {known.casefold(): known for known in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"There is no {what} named {name!r}.{hint}")


def choose(value: object, choices: Sequence[object], argument: str) -> None:
    """Refuse an option that is not one of `choices`."""
    if value not in choices:
        raise ValueError(
            f"{argument} must be one of {', '.join(map(repr, choices))}; got {value!r}."
        )
