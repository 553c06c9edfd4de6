"""Results pickle as plain data for `whatmatters.restore`, so that classes can move.

In that data, every tuple is a tag and its parts. The tags, the kinds and the names of their fields
are the format: to change one, raise `FORMAT` and add a step to `_upgraded`.
"""

from __future__ import annotations

from dataclasses import MISSING, fields
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from whatmatters.homes import HOMES, class_of

FORMAT = 3

_KINDS = {f"whatmatters.{path}": kind for kind, path in HOMES.items()}
_GAPS = {"nan": np.nan, "NA": pd.NA, "NaT": pd.NaT}  # each is known by its identity


class Stored:
    """A dataclass that pickles as plain data."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _kind(self) is None:  # a user's own subclass
            return super().__reduce_ex__(protocol)
        return restore, (FORMAT, _Packer().pack(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Formats 1 and 2 were Python's default: the class's name, and the instance's dict."""
        kind = _kind(self)
        vars(self).update(_upgraded(kind, state) if kind else state)

    def _stored(self) -> dict[str, Any]:
        """The fields to store in place of the present ones."""
        return {}


def restore(version: int, data: Any) -> Any:
    """Rebuild a pickled result. `pickle.load` calls this, so you need not."""
    if version > FORMAT:
        raise ValueError(
            f"This result was stored in format {version}, and this whatmatters reads up to "
            f"{FORMAT}. Upgrade whatmatters."
        )
    return _Unpacker().unpack(data)


restore.__module__ = "whatmatters"  # the one name of ours that a pickle holds


def _upgraded(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """The fields of any format, as they are now."""
    if kind == "Shap" and "about" not in state:  # format 1
        names = state["features"]
        about = class_of("About")(
            **{name: state[name] for name in ("method", "scale", "outputs", "is_classifier")},
            members={name: [j] for j, name in enumerate(names)},
            columns=names,
            has_rival_classes=False,  # not recorded, and the first output was always the default
            has_offset=False,
            link="identity" if state["scale"] == "response" else None,
        )
        state = state | {"about": about, "given_labels": None}
    if kind == "Study" and "constraints" not in state:  # format 1
        state = state | dict.fromkeys(["constraints", "attributes"], state["trials"][[]])
    if kind == "Measure":  # format 1
        state = {"is_share": state["title"] in ("Variance", "Impurity")} | state
    return {f.name: state.get(f.name, _default(f)) for f in fields(class_of(kind)) if f.init}


def _default(field: Any) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _kind(value: Any) -> str | None:
    return _KINDS.get(f"{type(value).__module__}.{type(value).__name__}")


class _Packer:
    def __init__(self) -> None:
        # What many curves share, such as an axis, is stored once. Held here, its id stays its own.
        self.seen: dict[int, tuple[Any, Any]] = {}

    def pack(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if kind := _kind(value):
            if id(value) not in self.seen:
                self.seen[id(value)] = value, ("record", kind, self.pack(_fields(value)))
            return self.seen[id(value)][1]
        if type(value) is list:
            return list(map(self.pack, value))
        if type(value) is dict:
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        if parts := _parts(value):
            return tuple(map(self.pack, parts))
        return ("as it is", value) if isinstance(value, tuple) else value  # such as a user's label


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    own = record._stored() if isinstance(record, Stored) else {}
    names = [field.name for field in fields(record) if field.init and field.name not in own]
    return {name: getattr(record, name) for name in names} | own


def _parts(value: Any) -> tuple[Any, ...] | None:
    """A tag of `_MAKERS` and its arguments, for the types that are not left to pickle."""
    match value:
        case tuple() if type(value) is tuple:
            return "tuple", *value
        case _ if gap := [name for name, gap in _GAPS.items() if value is gap]:
            return "gap", gap[0]
        case np.generic():
            return "scalar", np.asarray(value)
        case np.ndarray() if value.dtype == object:
            return "objects", list(value.shape), value.ravel().tolist()
        case np.ndarray() if value.dtype.kind in "biufcmMU":
            return "array", value.dtype.str, list(value.shape), value.tobytes()
        case pd.DataFrame():
            return "frame", value.index, value.columns, [_cells(x) for _, x in value.items()]
        case pd.Series():
            return "series", _cells(value), value.index, value.name
        case pd.RangeIndex():
            return "range", value.start, value.stop, value.step, value.name
        case pd.MultiIndex():
            return "levels", list(value.levels), list(value.codes), list(value.names)
        case pd.DatetimeIndex() if value.freq and value.freq == to_offset(value.freqstr):
            return "times", _cells(value), value.freqstr, value.name
        case pd.Index():
            return "index", _cells(value), value.name
        case pd.Categorical():
            return "categories", value.codes, value.categories, value.ordered
        case pd.Timestamp() | pd.Timedelta():
            return "first", pd.array([value])
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.arrays.DatetimeArray() if value.tz is not None:
            return "zoned", value.tz_convert(None).to_numpy(), value.tz
        case pd.arrays.DatetimeArray() | pd.arrays.TimedeltaArray():
            return "typed", value.to_numpy(), str(value.dtype)
        case pd.api.extensions.ExtensionArray() if not isinstance(value.dtype, pd.ArrowDtype):
            return "typed", value.to_numpy(object), str(value.dtype)
    return None


def _cells(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


class _Unpacker:
    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}

    def unpack(self, data: Any) -> Any:
        if type(data) is list:
            return list(map(self.unpack, data))
        if type(data) is dict:
            return {self.unpack(key): self.unpack(item) for key, item in data.items()}
        if type(data) is not tuple:
            return data
        tag, *parts = data
        if tag == "as it is":
            return parts[0]
        if id(data) not in self.seen:
            self.seen[id(data)] = _MAKERS[tag](*map(self.unpack, parts))
        return self.seen[id(data)]


def _record(kind: str, state: dict[str, Any]) -> Any:
    cls = class_of(kind)
    return cls(**(state if issubclass(cls, tuple) else _upgraded(kind, state)))


def _series(cells: Any, index: Any = None, name: Any = None) -> pd.Series:
    return pd.Series(cells, index, cells.dtype, name)  # told the type, pandas infers no other


def _frame(index: pd.Index, columns: pd.Index, cells: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, cells))), range(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


def _typed(cells: Any, dtype: str) -> Any:
    # The type of text in pandas 3, for which pandas 2 has objects.
    return _cells(pd.Series(cells, dtype=pd.Series([""]).dtype if dtype == "str" else dtype))


_MAKERS: dict[str, Any] = {
    "record": _record,
    "tuple": lambda *items: items,
    "gap": _GAPS.get,
    "scalar": lambda array: array[()],
    "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    "array": lambda dtype, shape, data: np.frombuffer(data, dtype).reshape(shape).copy(),
    "frame": _frame,
    "series": _series,
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": lambda cells, name: pd.Index(cells, cells.dtype, name=name, tupleize_cols=False),
    "times": lambda cells, freq, name: pd.DatetimeIndex(cells, freq, name=name),
    "categories": pd.Categorical.from_codes,
    "first": lambda cells: pd.array(cells)[0],
    "interval": pd.Interval,
    "zoned": lambda utc, zone: pd.array(utc).tz_localize("UTC").tz_convert(zone),
    "typed": _typed,
}
