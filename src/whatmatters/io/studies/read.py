"""Telling the kinds of source apart. A file's content decides, since its name often misleads."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import narwhals as nw
import pandas as pd

from whatmatters.data.study import Study
from whatmatters.io.passwords import as_url, holds_password, is_address, without_password
from whatmatters.io.studies.ax import experiment_in, read_ax
from whatmatters.io.studies.builder import decoding, pick
from whatmatters.io.studies.optuna import (
    is_optuna_study,
    read_journal,
    read_optuna,
    read_server,
    read_sqlite,
)
from whatmatters.io.studies.tables import study_in
from whatmatters.text import setting

if TYPE_CHECKING:  # the readers of tables are slow to import, and a study needs none
    from whatmatters.io.tables import TableFile

_HEAD = 4096


def read_study(source: Any, name: str | None = None) -> Study:
    """Read the trials of a study, and change nothing.

    Parameters
    ----------
    source : path, URL, optuna.Study or data frame
        An Optuna or Tunny journal, a SQLite file of any Optuna version, Ax's JSON snapshot, a
        table of trials (DesignExplorer, optuna-dashboard, ``trials_dataframe()``, scikit-learn's
        ``cv_results_``, Ray Tune, MLflow, Weights & Biases, Ax, Hyperopt), or a database URL. Only
        a database server needs Optuna. The study may still be running.
    name : str, optional
        Which study, where the source holds several. The error lists them.

    Returns
    -------
    Study

    Examples
    --------
    >>> import pandas as pd
    >>> study = read_study(pd.DataFrame({"in:depth": [6, 8], "out:cost": [1.5, 2.5]}))
    >>> study.parameters, study.objectives
    (['depth'], ['cost'])
    """
    if name is not None and holds_password(str(name)):
        raise ValueError("name is a database's address. Give that as the source.")
    study: Study | TableFile | None
    frame = None if isinstance(source, pd.DataFrame) else nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        source = (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_pandas()
    if isinstance(source, str | os.PathLike):
        study, what = open_source(source, name), without_password(source)
    elif isinstance(source, pd.DataFrame | dict):
        study, what = study_in(pd.DataFrame(source), name or "trials"), "The table"
    elif isinstance(source, Study) or is_optuna_study(source):
        study, what = source if isinstance(source, Study) else read_optuna(source), "The source"
        pick([study.name], name, what)
    else:
        raise TypeError(
            "source must be a path, a database URL, an optuna.Study or a table of trials; "
            f"got {type(source).__name__}."
        )
    if not isinstance(study, Study):
        raise ValueError(
            f"{what} is not a study: not an Optuna journal or database, and without headings such "
            "as in:NAME and out:NAME. For a plain table, use analyze(table, target=NAME)."
        )
    return study


def open_source(
    source: str | os.PathLike[str], name: str | None = None, **table_options: Any
) -> Study | TableFile:
    """The study in a file or at a database URL, or else the file's plain table."""
    if is_address(source):
        url = as_url(str(source))
        local = re.fullmatch(r"sqlite[\w+]*:///(?:file:)?([^?]+).*", url)
        if not local:
            return read_server(url, name)
        source = local[1] if os.path.exists(local[1]) else unquote(local[1])
    path = Path(source).expanduser()
    head = _head(path)
    if head.startswith(b"SQLite format 3"):
        return read_sqlite(path, head, name)
    if head.lstrip(b"\xef\xbb\xbf").startswith(b"{") and re.search(rb'"op_code"\s*:', head):
        return read_journal(path, name)
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
        return _from_json(path, name)
    from whatmatters.io.tables import read_table

    table = read_table(path, **table_options)
    if name is not None and name != path.stem:
        raise ValueError(
            f"{path} is one table, with no studies to choose from. "
            f"Leave out {setting('name', '--study')}."
        )
    return study_in(table.frame, path.stem, table.assumed) or table


def _from_json(path: Path, name: str | None) -> Study:
    experiment = None
    with suppress(ValueError, RecursionError):
        experiment = experiment_in(json.loads(path.read_bytes()))
    if experiment is None:
        raise ValueError(
            f"{path} is JSON, but neither an Optuna journal nor a whole snapshot from Ax. "
            "Save the rows as CSV or Parquet."
        )
    with decoding(path):
        study = read_ax(experiment, path.stem)
    pick([study.name], name, str(path))
    return study


def _head(path: Path) -> bytes:
    """A file's first bytes. Where there are none, the reader of tables says why."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD)
