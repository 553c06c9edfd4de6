"""The report inside a notebook."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from pathlib import Path

from whatmatters.reporting.output import check_path, write_whole
from whatmatters.stored import Stored


@dataclass(frozen=True, repr=False)
class Report(Stored):
    """The page, which a notebook shows when it ends a cell.

    Attributes
    ----------
    html : the whole page, as `report` would write it to a file.
    """

    html: str

    def _write(self, path: str | os.PathLike[str]) -> Path:
        write_whole(file := check_path(path), self.html)
        return file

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
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(summary)}</b></p>'
        "<p><code>.report()</code> shows here what matters, and how.</p></div>"
    )
