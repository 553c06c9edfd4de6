"""Vectors of floats, one for each row of a tile, with arithmetic and a few functions.

A condition on a tile is an integer with one bit a row. Arrays come as pointers, and nothing checks
bounds.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from whatmatters.kernels.jit import inline
from whatmatters.kernels.simd.llvm import (
    HAS_MASKS,
    I32,
    I64,
    address_of,
    call,
    operation,
    select,
    splat,
)

TILE = 32 if HAS_MASKS else 16  # rows that go through a tree together
LINE = 8  # numbers in a cache line

_VECTOR = ir.VectorType(ir.DoubleType(), TILE)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number in the last bits
_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_LN2_LOW = -2.121944400546905827679e-4
_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


class _Lanes(types.Type):
    """It has `+`, `-` and `*`, with its like or with a float."""


lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(builder: Any, value: Any) -> Any:
    return value if value.type == _VECTOR else splat(builder, value, TILE)


def _read(builder: Any, items: Any, at: Any, count: int = TILE) -> Any:
    return builder.load(address_of(builder, items, at, count), align=8)


def _write(builder: Any, items: Any, at: Any, vector: Any) -> None:
    builder.store(vector, address_of(builder, items, at, vector.type.count), align=8)


def _word(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(TILE)), I64)


def _define(function: Any, instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_spread(builder, value) for value in values)
        return getattr(builder, instruction)(a, b, flags=["contract"])

    type_callable(function)(lambda context: lambda a, b: lanes if lanes in (a, b) else None)
    for operands in ((lanes, lanes), (lanes, types.float64), (types.float64, lanes)):
        lower_builtin(function, *operands)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@operation(lanes)
def fill(builder: Any, value: Any) -> Any:
    """`value` for every row."""
    return _spread(builder, value)


@operation(lanes)
def load(builder: Any, floats: Any, at: Any) -> Any:
    return _read(builder, floats, at)


@operation(types.void)
def store(builder: Any, floats: Any, at: Any, vector: Any) -> None:
    _write(builder, floats, at, vector)


@operation(lanes)
def where(builder: Any, rows: Any, chosen: Any, other: Any) -> Any:
    """`chosen` for the given rows, `other` for the rest. Either may be a float."""
    return select(builder, rows, _spread(builder, chosen), _spread(builder, other))


@operation(types.void)
def add_line(builder: Any, sums: Any, at: Any, floats: Any, source: Any) -> None:
    """`sums[at : at + LINE] += floats[source : source + LINE]`."""
    total = builder.fadd(_read(builder, sums, at, LINE), _read(builder, floats, source, LINE))
    _write(builder, sums, at, total)


@operation(types.void)
def clear_line(builder: Any, floats: Any, at: Any) -> None:
    _write(builder, floats, at, ir.VectorType(ir.DoubleType(), LINE)(None))


@operation(types.int64)
def compare(builder: Any, floats: Any, at: Any, limit: Any, nan_meets: Any) -> Any:
    """The rows whose float is at most `limit`; those with NaN too, if `nan_meets`."""
    tile, limits = _read(builder, floats, at), _spread(builder, limit)
    without = _word(builder, builder.fcmp_ordered("<=", tile, limits))
    with_nan = _word(builder, builder.fcmp_unordered("<=", tile, limits))
    return builder.select(builder.trunc(nan_meets, ir.IntType(1)), with_nan, without)


@operation(types.int64)
def disjoint(builder: Any, sets: Any, at: Any, other: Any) -> Any:
    """The rows whose 64-bit set has no member in common with `other`."""
    shared = builder.and_(_read(builder, sets, at), splat(builder, other, TILE))
    return _word(builder, builder.icmp_unsigned("==", shared, shared.type(None)))


@operation(types.void)
def include(builder: Any, sets: Any, at: Any, source: Any, rows: Any, member: Any) -> None:
    """Copy a tile of 64-bit sets from `source` to `at`, adding `member` for the given rows."""
    old = _read(builder, sets, source)
    new = builder.or_(old, splat(builder, member, TILE))
    _write(builder, sets, at, select(builder, rows, new, old))


@operation(lanes)
def at_least(builder: Any, values: Any, limit: Any) -> Any:
    limits = splat(builder, limit, TILE)
    return builder.select(builder.fcmp_ordered(">", values, limits), values, limits)


@operation(lanes)
def at_most(builder: Any, values: Any, limit: Any) -> Any:
    limits = splat(builder, limit, TILE)
    return builder.select(builder.fcmp_ordered("<", values, limits), values, limits)


@operation(lanes)
def reciprocal(builder: Any, values: Any) -> Any:
    return builder.fdiv(splat(builder, ir.DoubleType()(1), TILE), values)


@operation(lanes)
def root(builder: Any, values: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{TILE}f64", values.type, values)


@operation(types.float64)
def total(builder: Any, values: Any) -> Any:
    while half := values.type.count // 2:
        picks = (ir.VectorType(I32, half)([*range(at, at + half)]) for at in (0, half))
        values = builder.fadd(*(builder.shuffle_vector(values, values, pick) for pick in picks))
    return builder.extract_element(values, I32(0))


@operation(lanes)
def _two_to(builder: Any, rounded: Any) -> Any:
    """2 to the power of the whole number that `_ROUNDER` left."""
    bits = builder.bitcast(rounded, ir.VectorType(I64, TILE))
    exponent = builder.add(bits, splat(builder, I64(1023), TILE))
    return builder.bitcast(builder.shl(exponent, splat(builder, I64(52), TILE)), rounded.type)


@inline
def exp(values: Any) -> Any:
    """It stops at e to the power of ±600, short of the tiny numbers on which processors stall."""
    values = at_most(at_least(values, -600.0), 600.0)
    rounded = values * _LOG2_E + _ROUNDER
    whole = rounded - _ROUNDER
    rest = values - whole * _LN2_HIGH - whole * _LN2_LOW
    series = fill(0.0)
    for coefficient in _SERIES:
        series = series * rest + coefficient
    return series * _two_to(rounded)
