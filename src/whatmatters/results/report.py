"""The finished page: shown in a notebook, or written to a file."""

from __future__ import annotations

import html
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from whatmatters.results.base import notebook_html
from whatmatters.stored import Stored

_HTML = b"<!doctype html>"


@dataclass(frozen=True, repr=False)
class Report(Stored):
    """The page, which a notebook shows when it ends a cell.

    Attributes
    ----------
    html : the whole page, as `report` would write it to a file.
    """

    html: str

    def __repr__(self) -> str:
        return "<Report: a notebook shows it here; report('report.html') writes it to a file>"

    def _repr_html_(self) -> str:
        # Without a base of its own, a link to a part of the page would load the notebook's address.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        # The frame has an origin of its own, so that the page and the notebook cannot touch.
        return (
            '<iframe title="Report" sandbox="allow-scripts allow-downloads" '
            'style="width: 100%; height: 760px; border: 1px solid #8884; resize: vertical" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )


def card(summary: str) -> str:
    """What stands for an explanation, which must show at once."""
    return notebook_html(summary, "<p><code>.report()</code> shows here what matters, and how.</p>")


def deliver(render: Callable[[], str], path: str | os.PathLike[str] | None) -> Path | Report:
    """The page for a notebook, or else in a file, whose path is checked before the work starts.

    The file ends up with the whole page, or stays as it was.
    """
    if path is None:
        return Report(render())
    file = check_path(path)
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(render(), "utf-8")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return file


def check_path(path: str | os.PathLike[str]) -> Path:
    """The file that a report at `path` would be, or an error if it may not be written."""
    file = Path(path).expanduser().resolve()
    if not file.parent.is_dir():
        problem = f"there is no folder {file.parent}"
    elif file.exists() and not file.is_file():
        problem = "it is a folder" if file.is_dir() else "it is not a regular file"
    elif not all(os.access(p, os.W_OK) for p in (file.parent, file) if p.exists()):
        problem = "you may not write there"
    elif file.exists() and not _is_page(file):
        problem = "that would overwrite a file that is not an HTML page"
    else:
        return file
    raise ValueError(f"Cannot write the report to {path}: {problem}. Choose another path.")


def _is_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in (".html", ".htm") or stream.read(len(_HTML)) in (b"", _HTML)
