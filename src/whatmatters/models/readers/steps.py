"""A Pipeline's fitted transformers: which column each output is made from, and quicker calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Ints
from whatmatters.models.chain import MIXED
from whatmatters.models.kinds import kind, stages, transform
from whatmatters.models.readers.inputs import starts
from whatmatters.models.trees import Unreadable

_ONE_TO_ONE = {
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Binarizer"),
    *("PowerTransformer", "QuantileTransformer", "OrdinalEncoder"),
    "skrub.SquashingScaler",
}
_SKRUB_BY_COLUMN = {"skrub.TableVectorizer", "skrub.ApplyToCols"}
_SELECTORS = {
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "RFE", "RFECV"),
    *("GenericUnivariateSelect", "VarianceThreshold", "SelectFromModel"),
    "SequentialFeatureSelector",
}
_MANY_ROWS = 3000
_CHECKED_ROWS = 32


def trace(steps: list[Any], outputs: Ints) -> Ints:
    """The column behind each of these outputs of the last step. Others may mix columns."""
    for step in reversed(steps):
        outputs = _trace(step, outputs)
    return outputs


def is_column_wise(step: Any) -> bool:
    """Whether a step is of a kind that keeps columns apart, whatever its settings and parts."""
    name = kind(step).removeprefix("sklearn.")
    return name in (*_ONE_TO_ONE, *_SELECTORS, "SimpleImputer", "OneHotEncoder")


def follow(steps: list[Any], n_outputs: int, n_columns: int) -> tuple[Ints, Ints]:
    """As `trace` for every output, with MIXED where it fails; and the columns behind those.

    Only the first step may mix columns.
    """
    first, outputs = steps[0], trace(steps[1:], np.arange(n_outputs))
    mixed: list[int] = []
    try:
        if kind(first) == "sklearn.ColumnTransformer":
            return _by_columns(first, outputs, mixed), np.array(mixed, int)
        return _trace(first, outputs), outputs[:0]
    except Unreadable:
        return np.full(n_outputs, MIXED), np.arange(n_columns)


def _trace(step: Any, outputs: Ints) -> Ints:
    if not len(outputs) or getattr(step, "n_features_in_", None) == 1:
        return np.zeros_like(outputs)
    match kind(step).removeprefix("sklearn."):
        case name if name in _ONE_TO_ONE:
            return outputs
        case name if name in _SELECTORS:
            return step.get_support(indices=True)[outputs]
        case "FunctionTransformer" if is_elementwise(step.func):
            return outputs
        case "OneHotEncoder":
            return _runs(step._n_features_outs, outputs)
        case "KBinsDiscretizer":
            return outputs if step.encode == "ordinal" else _runs(step.n_bins_, outputs)
        case "TargetEncoder":
            return outputs // (len(step.encodings_) // step.n_features_in_)
        case "SplineTransformer":
            return outputs // (step.n_features_out_ // step.n_features_in_)
        case "MissingIndicator":
            return step.features_[outputs]
        case "SimpleImputer":
            filled = step.statistics_ == step.statistics_  # NaN drops a column, but None does not
            kept = np.flatnonzero(filled | step.keep_empty_features)
            flagged = step.indicator_.features_ if step.add_indicator else kept[:0]
            return np.concatenate([kept, flagged])[outputs]
        case "PolynomialFeatures" if np.count_nonzero(step.powers_[outputs], axis=1).max() < 2:
            return step.powers_[outputs].argmax(axis=1)
        case "ColumnTransformer":
            return _by_columns(step, outputs)
        case "FeatureUnion":
            return _by_union(step, outputs)
        case name if name.startswith("category_encoders.") and not _combines(step):
            return _by_names(step, step.feature_names_out_, _encoded_names(step))[outputs]
        case name if name in _SKRUB_BY_COLUMN and hasattr(step, "output_to_input_"):
            return _by_names(step, step.all_outputs_, step.output_to_input_)[outputs]
    raise Unreadable(f"The pipeline's {type(step).__name__} step may mix several columns.")


def is_elementwise(function: Any) -> bool:
    """Whether a FunctionTransformer's function treats each cell by itself."""
    if isinstance(function, np.ufunc):
        return function.nin == 1
    return function is None or function is np.nan_to_num


def _runs(widths: Any, outputs: Ints) -> Ints:
    """The run that each output falls in."""
    return np.searchsorted(starts(widths), outputs, side="right") - 1


def _by_names(step: Any, names: Any, made_from: Mapping[Any, Any]) -> Ints:
    """For outputs that have their columns' names, unless `made_from` gives those."""
    position = {name: j for j, name in enumerate(step.feature_names_in_)}
    columns = np.array([position.get(made_from.get(name, name), MIXED) for name in names])
    if (columns == MIXED).any():
        raise Unreadable(f"The pipeline's {type(step).__name__} step may mix several columns.")
    return columns


def _combines(encoder: Any) -> bool:
    return "Hashing" in kind(encoder) or bool(getattr(encoder, "composite_members_", None))


def _encoded_names(step: Any) -> dict[Any, Any]:
    """The column behind each output of an encoder that makes several from one."""
    made_from: dict[Any, Any] = {}
    for entry in step.mapping if isinstance(getattr(step, "mapping", None), list) else ():
        made_from |= dict.fromkeys(getattr(entry["mapping"], "columns", ()), entry["col"])
    return made_from


def _by_columns(step: Any, outputs: Ints, mixed: list[int] | None = None) -> Ints:
    """Given `mixed`, a part that may mix its columns is no error, and they are added to it."""
    source = np.zeros_like(outputs)
    for name, part, _ in step.transformers_:
        span = step.output_indices_[name]
        if (inside := (span.start <= outputs) & (outputs < span.stop)).any():
            columns = np.array(step._transformer_to_input_indices[name])
            try:
                # Whatever is made of a single column, such as a text's words, comes from it.
                own = trace(stages(part), outputs[inside] - span.start) if len(columns) > 1 else 0
                source[inside] = columns[own]
            except Unreadable:
                if mixed is None:
                    raise
                source[inside] = MIXED
                mixed += columns.tolist()
    return source


def _by_union(step: Any, outputs: Ints) -> Ints:
    parts = [part for _, part in step.transformer_list if part != "drop"]
    try:
        widths = [len(part.get_feature_names_out()) for part in parts[:-1]]
    except AttributeError as error:
        raise Unreadable("A part of the FeatureUnion does not name its outputs.") from error
    widths.append(outputs.max() + 1)  # the last part takes the rest
    source, run = np.zeros_like(outputs), _runs(widths, outputs)
    for i, (part, first) in enumerate(zip(parts, starts(widths), strict=False)):
        source[run == i] = trace(stages(part), outputs[run == i] - first)
    return source


def by_levels(step: Any, rows: Any) -> ByLevels | None:
    """For a ColumnTransformer that gets a frame with the very columns that it was fitted on."""
    if kind(step) != "sklearn.ColumnTransformer" or not isinstance(rows, pd.DataFrame):
        return None
    if step.transformer_weights or list(rows) != list(getattr(step, "feature_names_in_", ())):
        return None
    width = max(span.stop for span in step.output_indices_.values())
    return ByLevels(step, follow([step], width, rows.shape[1])[0])


@dataclass(frozen=True, eq=False)
class ByLevels:
    """A ColumnTransformer that, on many rows, encodes each level of a category only once.

    `source` is the column that each of the step's outputs is made from alone, or is negative.
    """

    step: Any
    source: Ints

    def transform(self, X: Any) -> Any:
        made = self._pieced(X) if len(X) >= _MANY_ROWS else None
        return self.step.transform(X) if made is None else made

    def _pieced(self, X: pd.DataFrame) -> Any:
        """The step's output, or None unless it equals the step's own on some rows."""
        inputs, outputs = self.step._transformer_to_input_indices, self.step.output_indices_
        parts = [
            (part, inputs[name], outputs[name], given)
            for name, part, given in self.step.transformers_
            if outputs[name].stop > outputs[name].start
        ]
        parts.sort(key=lambda each: each[2].start)
        first_of: dict[int, Ints] = {}  # for each row, one that has the same level
        for _, columns, span, _ in parts:
            found = {j: _first_alike(X.iloc[:, j]) for j in columns if self.source[span].min() >= 0}
            if all(each is not None for each in found.values()):
                first_of |= found  # type: ignore[arg-type]
        needed = np.zeros(len(X), bool)
        needed[:: len(X) // _CHECKED_ROWS] = True
        for rows in first_of.values():
            needed[rows] = True
        if not first_of or needed.mean() > 0.25:
            return None
        known, place = self.step.transform(X[needed]), np.cumsum(needed) - 1
        is_sparse, blocks = sparse.issparse(known), []
        if not (is_sparse or isinstance(known, np.ndarray)) or known.dtype != float:
            return None
        for part, columns, span, given in parts:
            if self.source[span].min() >= 0 and first_of.keys() >= set(columns):
                ends = span.start + 1 + np.flatnonzero(np.diff(self.source[span]))
                for start, stop in pairwise([span.start, *ends, span.stop]):
                    rows, levels = place[first_of[self.source[start]]], known[:, start:stop]
                    blocks.append(levels[rows] if is_sparse else levels.take(rows, axis=0))
            else:
                own = X.iloc[:, columns[0] if np.isscalar(given) else columns]
                block = transform(stages(part), own.copy())
                blocks.append(block if sparse.issparse(block) else np.asarray(block, float))
        if is_sparse:
            made = type(known)(sparse.hstack(list(map(type(known), blocks)), "csr", float))
            return None if (made[needed] != known).nnz else made
        made = np.hstack([each.toarray() if sparse.issparse(each) else each for each in blocks])
        return made if np.array_equal(made[needed], known, equal_nan=True) else None


def _first_alike(column: pd.Series) -> Ints | None:
    """For each row, the first with its level; None for a column that is not of levels."""
    if column.dtype.kind not in "Ob":
        return None
    try:
        codes = pd.factorize(column)[0]
    except TypeError:  # cells that cannot be hashed, such as lists
        return None
    rows = np.arange(len(codes))
    first = np.empty(codes.max() + 2, np.intp)
    first[codes[::-1]] = rows[::-1]
    # Among objects, None and NaN can be different levels.
    return np.where(codes < 0, rows, first[codes]) if column.dtype == object else first[codes]
