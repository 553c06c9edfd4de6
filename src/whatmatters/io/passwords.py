"""Database addresses, and keeping their passwords out of every message.

Whatever looks like an address is recognised where it comes in, and is never used as a path or a
name. From there on only the database's driver gets the address; all else gets `without_password`.
"""

import os
import re

_SCHEME = r"""[\s'"`<(\[“‘]*(?:jdbc:)?(?P<scheme>[a-z][\w+]+):/+"""
_PASSWORD = (
    r"\w\w:/.*@|\w\w:.*@(?:\D|\d+[./:])"  # but not a column such as out:recall@5
    r"|://[^/]*:(?!\d+\b)|(?:password|pwd|[?&;]\w*(?:pass|passwd|secret|token))\s*(?:=|%3D)"
)
_FLAGS = re.IGNORECASE | re.DOTALL


def holds_password(text: str) -> bool:
    return bool(re.search(_PASSWORD, text, _FLAGS)) and not os.path.exists(text)


def is_address(source: str | os.PathLike[str]) -> bool:
    """Whether this is a URL or a connection string, however it was pasted, and so no file."""
    text = str(source)
    return holds_password(text) or (
        bool(re.match(_SCHEME, text, _FLAGS)) and not os.path.exists(text)
    )


def as_url(address: str) -> str:
    """The address without the spaces, quotes and jdbc: that come with copying it."""
    url = address.strip()
    if url[:1] in "'\"`" and url.endswith(url[:1]):
        url = url[1:-1].strip()
    return re.sub(r"(?i)^jdbc:", "", url)


def without_password(text: str | os.PathLike[str]) -> str:
    """An address's kind, host and database. Any other text as it is."""
    if not is_address(text):
        return str(text)
    url = as_url(str(text))
    if not (start := re.match(_SCHEME, url, _FLAGS)):
        return "(a hidden address)"
    whole = url[start.end() :]
    before_options = re.split(r"[?;&\s]+[\w ]+(?:=|%3[dD])", whole)[0]
    place = before_options.rpartition("@")[2]
    # With an @ after the options' start, there is no telling which part is the password.
    if before_options.count("@") < whole.count("@") or holds_password(f"://{place}"):
        place = "..."
    slashes = "///" if start[0].endswith("///") else "//"
    return f"{start['scheme']}:{slashes}{place}"
