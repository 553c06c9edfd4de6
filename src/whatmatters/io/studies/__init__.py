"""Optimisation studies: Optuna's journals and databases, and tables of trials."""

from whatmatters.io.studies.optuna import is_optuna_study
from whatmatters.io.studies.read import open_source, read_study
from whatmatters.io.studies.tables import study_in

__all__ = [
    "is_optuna_study",
    "open_source",
    "read_study",
    "study_in",
]
