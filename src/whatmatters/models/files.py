"""Loading a saved model. Its content tells the format, and nothing runs code unless allowed."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whatmatters.models.readers import ubjson

# What ordinary models need beyond the types that skops trusts by itself. Whole libraries
# cannot be trusted by prefix: their modules also hold whatever they import.
_KNOWN_TYPES = re.compile(
    r"collections\.OrderedDict|functools\.partial|numpy\.dtype"
    r"|sklearn\.(tree\._tree\.Tree|utils\.validation\.check_array|utils\._bunch\.Bunch"
    r"|ensemble\._hist_gradient_boosting\.(predictor\.TreePredictor|binning\._BinMapper)"
    r"|calibration\._(CalibratedClassifier|SigmoidCalibration)"
    r"|compose\._column_transformer\.(_RemainderColsList|make_column_selector)"
    r"|neighbors\._(kd_tree\.KDTree|ball_tree\.BallTree)|metrics\._dist_metrics\.\w+Distance64"
    r"|model_selection\._split\.(Repeated)?(Stratified|Group)?(KFold|ShuffleSplit)"
    r"|metrics\._(scorer\._(Passthrough)?Scorer"
    r"|(regression|classification|ranking)\.\w+_(score|error|loss))"
    r"|neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer)"
    r"|scipy\.interpolate\._bsplines\._?BSpline"
    r"|xgboost\.(core\.Booster|sklearn\.XGB(RF)?(Classifier|Regressor))"
    r"|lightgbm\.(basic\.Booster|sklearn\.LGBM(Classifier|Regressor))"
    r"|catboost\.core\.CatBoost(Classifier|Regressor)?"
)
_DAMAGED = "it is damaged or cut short. Save or copy it again"
# Bare, or under one of joblib's compressions.
_PICKLE = rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\0|\x04\x22M\x18"


def load_model(path: Path, allow_pickle: bool) -> Any:
    """The model in an XGBoost, LightGBM, CatBoost, skops or (if allowed) pickle file."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        return _loader(head, allow_pickle)(path)
    except Exception as error:  # each library has its own, and a pickle can raise anything
        raise ValueError(f"Cannot load the model {str(path)!r}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the package {error.name}. Install that"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if type(error) is ValueError:
        return str(error).rstrip(".")
    return f"{_DAMAGED}, or use the version of the library that saved it ({type(error).__name__})"


def _loader(head: bytes, allow_pickle: bool) -> Callable[[Path], Any]:
    if head.startswith(b"CBM1"):
        return lambda path: _catboost(path, "cbm")
    if head.lstrip().startswith(b"{") and b"learner" in head[:64]:
        return _xgboost
    if head.lstrip().startswith(b"{") and re.search(rb'"(features_info|ctr_data)"', head):
        return lambda path: _catboost(path, "json")
    if re.match(rb"tree\r?\n", head):
        return _lightgbm
    if head.startswith(b"PK\3\4"):
        return lambda path: _skops(path, allow_pickle)
    if allow_pickle:
        import joblib

        return joblib.load
    if re.match(_PICKLE, head):
        raise ValueError(
            "it is a pickle or joblib file, and loading one runs code. "
            "If you trust where it came from, pass --allow-pickle"
        )
    raise ValueError(
        "it is not a file from save_model() of XGBoost, LightGBM or CatBoost, or from skops. "
        "A pickle that you trust needs --allow-pickle"
    )


def _check_parses(content: bytes) -> None:
    """Given part of a document, XGBoost can end the process, and CatBoost takes what is there."""
    try:
        if re.match(rb'\s*\{\s*"', content):
            json.loads(content)
        else:  # under another name, the trees of any version are walked like all else
            ubjson.loads(content.replace(b"\5trees[", b"\5TREES["))
    except Exception as error:
        raise ValueError(_DAMAGED) from error


def _xgboost(path: Path) -> Any:
    import xgboost

    content = path.read_bytes()
    _check_parses(content)
    booster = xgboost.Booster(model_file=bytearray(content))
    # The scikit-learn wrapper predicts with the trees up to its early stop; a Booster with all.
    if booster.attr("scikit_learn") and booster.attr("best_iteration"):
        return booster[: booster.best_iteration + 1]
    return booster


def _lightgbm(path: Path) -> Any:
    import lightgbm

    head, *trees = re.split(r"(?m)^(?=Tree=|end of trees$)", path.read_text("utf-8"))
    tail = trees.pop() if trees else ""
    if not _is_whole(head, trees, tail):
        raise ValueError(_DAMAGED)
    # Given the sizes, LightGBM reads the trees in threads, where an error ends the whole process.
    return lightgbm.Booster(model_str="".join([re.sub("tree_sizes=.*\n", "", head), *trees, tail]))


def _is_whole(head: str, trees: list[str], tail: str) -> bool:
    """Whether a LightGBM file has all that it says it has. LightGBM guesses at what is lost."""
    stated = dict(line.partition("=")[::2] for line in head.splitlines())
    needed = {"num_class", "num_tree_per_iteration", "label_index", "max_feature_idx"}
    needed |= {"feature_names", "feature_infos", "tree_sizes"}
    if re.search(r"\[objective: (?!custom|none|null|na\]|\])", tail):
        needed.add("objective")
    if "[boosting: rf]" in tail:
        needed.add("average_output")
    ending = r"\nparameters:\n(\[.*: .*\]\n|\n)*end of parameters\s*(pandas_categorical:.+\s*)?\Z"
    return (
        needed <= stated.keys()
        and stated["tree_sizes"].split() == [str(len(tree)) for tree in trees]
        and re.search(ending, tail) is not None
    )


def _catboost(path: Path, format: str) -> Any:
    import catboost

    if format == "json":
        _check_parses(path.read_bytes())
    return catboost.CatBoost().load_model(str(path), format)


def _skops(path: Path, trust_all: bool) -> Any:
    from skops import io

    types = io.get_untrusted_types(file=path)
    unknown = [name for name in types if not _KNOWN_TYPES.fullmatch(name)]
    if unknown and not trust_all:
        raise ValueError(
            f"it holds {', '.join(unknown)}, which could run code. "
            "If you trust where it came from, pass --allow-pickle"
        )
    return io.load(path, trusted=types)
