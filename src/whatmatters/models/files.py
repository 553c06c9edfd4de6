"""A saved model: loading it, and giving a table read from text the types that it was fitted on.

A file's content tells its format, and nothing runs code unless that is allowed.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from whatmatters.arguments import spelling
from whatmatters.models.kinds import booster_of, library_of
from whatmatters.models.readers import formats
from whatmatters.text import option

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
            formats.read_ubjson(content.replace(b"\5trees[", b"\5TREES["))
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


def with_fitted_types(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """X as the model takes it. What had to be assumed is added to `notes`."""
    convert = _TYPES.get(library_of(model))
    return X if convert is None else convert(model, X, notes)


def _for_xgboost(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    booster, stored = booster_of(model), {}
    kinds = dict(zip(X, booster.feature_types or [], strict=False))
    categorical = [name for name, letter in kinds.items() if letter == "c"]
    if categorical and hasattr(booster, "get_categories"):
        with suppress(ValueError):  # older files hold none
            found = booster.get_categories(export_to_arrow=True).to_arrow() or []
            stored = {
                name: levels.to_pylist()
                for name, (_, levels) in zip(X, found, strict=False)
                if levels
            }
    return _with_categories(X, {name: stored.get(name) for name in categorical}, notes)


def _for_lightgbm(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    booster = booster_of(model)
    stored = booster.pandas_categorical or []
    # LevelTrees are stored for each pandas category in turn, but not which columns those were.
    categorical = [name for name in X if not is_numeric_dtype(X[name])]
    if len(categorical) < len(stored):
        about = booster.dump_model(num_iteration=1)["feature_infos"]
        categorical = [
            name
            for name, theirs in zip(X, booster.feature_name(), strict=True)
            if name in categorical or about.get(theirs, {}).get("values")
        ]
    if stored and len(categorical) != len(stored):
        raise ValueError(
            f"The model has {len(stored)} columns of categories, but the table has "
            f"{len(categorical)}: {categorical}. Name any that look like numbers with "
            f"{option('text')}."
        )
    return _with_categories(X, dict(zip(categorical, stored, strict=False)), notes)


def _for_catboost(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    words = X.columns[[*model.get_cat_feature_indices(), *model.get_text_feature_indices()]]
    X = _numeric(X, but=list(words))
    for name in words:
        if X[name].hasnans:
            notes.append(f"CatBoost takes no missing values in {name!r}, so it was given 'nan'.")
        whole = X[name].convert_dtypes() if X[name].dtype.kind == "f" else X[name]
        X[name] = whole.astype(object).fillna("nan").map(str).astype(object)
    return X


_TYPES = {"xgboost": _for_xgboost, "lightgbm": _for_lightgbm, "catboost": _for_catboost}


def _numeric(X: pd.DataFrame, but: Sequence[str]) -> pd.DataFrame:
    for name, column in X.items():
        if name not in but and not is_numeric_dtype(column):
            raise ValueError(
                f"The model takes numbers in {name!r}, but the table has "
                f"{str(column.dropna().iloc[0])!r}. Save the table as the model was given it."
            )
    return X.astype({name: float for name in X if name not in but and X[name].dtype == "boolean"})


def _with_categories(X: pd.DataFrame, levels: dict[str, Any], notes: list[str]) -> pd.DataFrame:
    X = _numeric(X, but=list(levels))
    for name, known in levels.items():
        if known is None:
            notes.append(
                f"The model does not list the categories of {name!r}; the table's are used."
            )
            X[name] = X[name].astype("category")
            continue
        column = respelt(X[name], known)
        if unseen := int((column.notna() & ~column.isin(known)).sum()):
            notes.append(
                f"{unseen:,} values of {name!r} are new to the model, so count as missing."
            )
        X[name] = pd.Categorical(column.where(column.isin(known)), known)
    return X


def dummies_of(frame: pd.DataFrame, inputs: Sequence[str]) -> dict[str, tuple[str, pd.Series]]:
    """Inputs such as `kind_p` that the table has as one column, `kind`: its name, and the flags."""
    present, taken = {spelling(name): name for name in frame}, set(map(spelling, inputs))
    stems = sorted(present.keys() - taken, key=len, reverse=True)
    levels = defaultdict[str, dict[str, str]](dict)
    for name in (name for name in inputs if spelling(name) not in present):
        if stem := next((stem for stem in stems if spelling(name).startswith(f"{stem}_")), None):
            levels[present[stem]][name] = name[len(present[stem]) + 1 :]
    made: dict[str, tuple[str, pd.Series]] = {}
    for source, named in levels.items():
        column = respelt(frame[source], list(named.values())).fillna("nan")
        # One level may have been dropped. With more unknown, these inputs are something else.
        if len(set(column) - {*named.values(), "nan"}) <= 1:
            made |= {name: (source, 1.0 * (column == level)) for name, level in named.items()}
    return made


def respelt(column: pd.Series, known: Sequence[Any]) -> pd.Series:
    """The column in the model's own spelling: a text file cannot tell 1 from "1"."""

    def key(value: Any) -> Any:
        with suppress(ValueError, TypeError):
            return float(value)
        return spelling(value)

    exact, alike = set(known), {key(value): value for value in known}
    theirs = {v: v if v in exact else alike.get(key(v), v) for v in column.dropna().unique()}
    return column.astype(object).map(theirs)
