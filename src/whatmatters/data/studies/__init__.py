"""Optimisation studies: Optuna's journals and databases, and tables of trials."""

from whatmatters.data.studies.conditions import Condition
from whatmatters.data.studies.distribution import Distribution
from whatmatters.data.studies.live import is_optuna_study
from whatmatters.data.studies.read import open_source, read_study
from whatmatters.data.studies.study import Study
from whatmatters.data.studies.tables import study_in

__all__ = [
    "Condition",
    "Distribution",
    "Study",
    "is_optuna_study",
    "open_source",
    "read_study",
    "study_in",
]
