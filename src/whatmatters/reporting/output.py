"""Writing the page, and tables for spreadsheets."""

from __future__ import annotations

import base64
import os
import uuid
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = ("=", "+", "-", "@")
_HTML = b"<!doctype html>"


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


def write_whole(file: Path, text: str) -> None:
    """Afterwards the file holds all of `text`, or is as it was."""
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(text, "utf-8")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def csv_link(table: pd.DataFrame) -> str:
    """The table as a data URL, in which no text is a formula to a spreadsheet."""
    text = table.astype(object).map(_inert).rename(columns=_inert).to_csv(index=False)
    # Excel takes a file for UTF-8 only if it starts with the mark.
    data = base64.b64encode(text.encode("utf-8-sig", "backslashreplace")).decode()
    return f"data:text/csv;charset=utf-8;base64,{data}"


def _inert(cell: Any) -> Any:
    if isinstance(cell, list):
        cell = ", ".join(cell)
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(_FORMULA) or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if risky else cell
