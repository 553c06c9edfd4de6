"""Where the classes in stored results live. After moving or renaming one, mend its line here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each kind is its class's name in format 2, and never changes.
HOMES = {
    "About": "results.shap.About",
    "Advice": "results.advice.Advice",
    "Anova": "results.effects.Anova",
    "Axis": "data.curves.Axis",
    "Breakdown": "results.importance.Breakdown",
    "Comparison": "results.importance.Comparison",
    "CrossChecks": "results.importance.CrossChecks",
    "Curve": "data.curves.Curve",
    "Distribution": "data.distribution.Distribution",
    "Effects": "results.effects.Effects",
    "Estimates": "statistics.intervals.Estimates",
    "FeatureGroups": "results.importance.FeatureGroups",
    "Findings": "results.findings.Findings",
    "Fit": "results.base.Fit",
    "Importance": "results.importance.Importance",
    "IndividualEffects": "results.effects.IndividualEffects",
    "Interactions": "results.effects.Interactions",
    "JointEffects": "results.effects.JointEffects",
    "Measure": "results.importance.Measure",
    "ModelComparison": "results.models.ModelComparison",
    "ModelEffects": "results.models.ModelEffects",
    "Performance": "results.performance.Performance",
    "Report": "results.report.Report",
    "Selection": "results.performance.Selection",
    "Shap": "results.shap.Shap",
    "ShapValues": "engines.shap.protocol.ShapValues",
    "Skill": "statistics.held_out.Skill",
    "Study": "data.study.Study",
    "Surface": "data.curves.Surface",
    "TableFile": "io.tables.read.TableFile",
    "VarianceImportance": "results.importance.VarianceImportance",
}
# The modules that pickles of formats 1 and 2 name, and that no longer exist.
_GONE = (
    *("plots.axis", "data.files", "data.files.read"),
    *("data.studies", "data.studies.distribution", "data.studies.study"),
    *("statistics.differences", "statistics.skill"),
    *("results.anova", "results.comparison", "results.cross_checks", "results.curves"),
    *("results.fit", "results.groups", "results.segments", "results.shap_scale"),
    *("results.variance", "reporting.notebook"),
)


def class_of(kind: str) -> Any:
    module, _, name = HOMES[kind].rpartition(".")
    return getattr(import_module(f"whatmatters.{module}"), name)


def old_name(name: str) -> Any:
    """The `__getattr__` of a module from which a stored class has gone."""
    kind = "ShapValues" if name == "Values" else name  # as in format 1
    if kind not in HOMES:
        raise AttributeError(name)
    return class_of(kind)


class GoneModules:
    """Stands in for modules, since `pickle.load` imports every one that a pickle names."""

    def __init__(self, is_gone: Callable[[str], bool], find: Callable[[str], Any]) -> None:
        self.is_gone, self.find = is_gone, find

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package == "whatmatters" and self.is_gone(module):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = self.find


def open_old_pickles() -> None:
    sys.meta_path.append(GoneModules(_GONE.__contains__, old_name))
