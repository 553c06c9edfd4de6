"""Showing the user's text as text."""

import unicodedata


def printable(value: object, width: int | None = None) -> str:
    """One line with control characters spelt out, cut in the middle if longer than `width`."""
    text = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in str(value)
    )
    if width is None or len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 1]}…{text[-tail:]}"
