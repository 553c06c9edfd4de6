"""Functions of each number in a tile, to double precision. Numba's own go one at a time."""

import math
from typing import Any

from llvmlite import ir
from numba import types

from whatmatters.kernels.jit import inline
from whatmatters.kernels.simd.lanes import TILE, fill, lanes
from whatmatters.kernels.simd.llvm import I32, I64, call, operation, splat

_ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number in the last bits
_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_LN2_LOW = -2.121944400546905827679e-4
_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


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
