from . import optuna as optuna
from . import sklearn as sklearn
from .advice import advise as advise
from .data.study import Study as Study
from .errors import TooFewRows as TooFewRows
from .errors import Unavailable as Unavailable
from .explanation import Explanation as Explanation
from .explanation import analyze as analyze
from .explanation import explain as explain
from .explanation import report as report
from .io.studies import read_study as read_study
from .io.tables import TableFile as TableFile
from .io.tables import read_table as read_table
from .results.advice import Advice as Advice
from .results.comparison import Comparison as Comparison
from .results.cross_checks import CrossChecks as CrossChecks
from .results.effects import Effects as Effects
from .results.effects import IndividualEffects as IndividualEffects
from .results.effects import Interactions as Interactions
from .results.effects import JointEffects as JointEffects
from .results.findings import Findings as Findings
from .results.fit import Fit as Fit
from .results.groups import FeatureGroups as FeatureGroups
from .results.importance import Importance as Importance
from .results.shap import Shap as Shap
from .results.variance import VarianceImportance as VarianceImportance

__version__: str
