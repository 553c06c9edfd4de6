"""Running sums for a strip of rows, held in registers in one of two forms.

*Halves*: a sum is kept as two 32-bit halves, since one mask then serves 32 lanes and not 8.

*Parts*: only a table of 16-bit items can be looked up for 32 rows at once. So a number is cut into
four parts of 12 bits, and 16 numbers can be added before any part overflows. A processor
without that instruction looks each row up alone, so there a number stays one float.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from whatmatters.kernels.simd.lanes import TILE
from whatmatters.kernels.simd.llvm import (
    HAS_MASKS,
    I16,
    I32,
    I64,
    add_if,
    address_of,
    call,
    operation,
    select,
    splat,
)
from whatmatters.kernels.simd.vectors import picked

STRIP = 128 if HAS_MASKS else 32  # rows

_LANES = 16 if HAS_MASKS else 8
_VECTOR = ir.VectorType(I32, _LANES)
_COUNT = STRIP // _LANES
_ALL_HALVES = ir.ArrayType(_VECTOR, 2 * _COUNT)

TILES, PARTS, MAX_ADDS, PART = (4, 4, 16, np.int16) if HAS_MASKS else (2, 1, 1 << 30, np.float64)
BITS = 46  # of the largest number

_SHORTS, _WORDS = ir.VectorType(I16, TILE), ir.VectorType(I32, TILE)
_FLOATS = ir.VectorType(ir.DoubleType(), TILE)
_ALL_PARTS = ir.ArrayType(_SHORTS if HAS_MASKS else _FLOATS, TILES * PARTS)


class _Halves(types.Type):
    """All the low halves, and then all the high ones."""


halves = _Halves("halves")
register_model(_Halves)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ALL_HALVES))


@operation(halves)
def no_sums(builder: Any) -> Any:
    return _ALL_HALVES(None)


@operation(halves)
def add_where(builder: Any, sums: Any, words: Any, row: Any, at: Any, low: Any, high: Any) -> Any:
    """Add to the strip from `row`, where its bits are set in the 64-bit words from `at`."""
    masks = builder.bitcast(builder.gep(words, [at]), ir.IntType(_LANES).as_pointer())
    masks = builder.gep(masks, [builder.udiv(row, I64(_LANES))])
    amounts = [splat(builder, half, _LANES, I32) for half in (low, high)]
    for i in range(_COUNT):
        word = builder.zext(builder.load(builder.gep(masks, [I64(i)])), I64)
        for place, amount in zip((i, i + _COUNT), amounts, strict=True):
            new = add_if(builder, word, builder.extract_value(sums, place), amount)
            sums = builder.insert_value(sums, new, place)
    return sums


@operation(types.void)
def store_sums(builder: Any, out: Any, at: Any, sums: Any) -> None:
    """Write the `2 * STRIP` halves to 32-bit items."""
    for place in range(2 * _COUNT):
        address = address_of(builder, out, builder.add(at, I64(_LANES * place)), _LANES)
        builder.store(builder.extract_value(sums, place), address, align=4)


class _Parts(types.Type):
    """For each tile, each part's sum."""


parts = _Parts("parts")
register_model(_Parts)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ALL_PARTS))


def _at(builder: Any, first: Any, step: Any, count: int) -> Any:
    return builder.add(first, builder.mul(step, I64(count)))


@operation(types.void)
def write_parts(builder: Any, table: Any, at: Any, step: Any, numbers: Any) -> None:
    """Round a tile of numbers and write their signed parts, `step` items apart."""
    if PARTS == 1:
        builder.store(numbers, address_of(builder, table, at, TILE), align=8)
        return
    rounded = call(builder, f"llvm.rint.v{TILE}f64", _FLOATS, numbers)
    whole = builder.fptosi(rounded, ir.VectorType(I64, TILE))
    whole = builder.add(whole, splat(builder, I64(0x800800800800), TILE))
    for p in range(PARTS):
        part = builder.trunc(builder.lshr(whole, splat(builder, I64(12 * p), TILE)), _SHORTS)
        part = builder.and_(part, splat(builder, I16(0xFFF), TILE))
        part = builder.sub(part, splat(builder, I16(0x800), TILE))
        builder.store(part, address_of(builder, table, _at(builder, at, step, p), TILE), align=2)


@operation(types.void)
def with_bit(builder: Any, shorts: Any, at: Any, source: Any, rows: Any, bit: Any) -> None:
    """Copy a tile of 16-bit items from `source` to `at`, setting `bit` for the given rows."""
    old = builder.load(address_of(builder, shorts, source, TILE), align=2)
    new = builder.or_(old, splat(builder, bit, TILE, I16))
    builder.store(select(builder, rows, new, old), address_of(builder, shorts, at, TILE), align=2)


@operation(parts)
def no_parts(builder: Any) -> Any:
    return _ALL_PARTS(None)


@operation(parts)
def add_picks(builder: Any, sums: Any, table: Any, step: Any, places: Any) -> Any:
    """Add the table's number at each row's place, unless that is 64 or more."""
    plus = builder.fadd if PARTS == 1 else builder.add
    for t in range(TILES):
        place = builder.load(address_of(builder, places, I64(t * TILE), TILE), align=2)
        inside = builder.icmp_unsigned("<", place, splat(builder, I16(64), TILE))
        for p in range(PARTS):
            old = builder.extract_value(sums, t * PARTS + p)
            new = plus(old, picked(builder, table, builder.mul(step, I64(p)), place))
            sums = builder.insert_value(sums, builder.select(inside, new, old), t * PARTS + p)
    return sums


@operation(types.void)
def add_whole(builder: Any, floats: Any, step: Any, n_tiles: Any, sums: Any, unit: Any) -> None:
    """Add the first tiles' sums, times `unit`, to tiles of floats that lie `step` apart."""
    for t in range(TILES):
        with builder.if_then(builder.icmp_signed("<", I64(t), n_tiles), likely=True):
            address = address_of(builder, floats, builder.mul(step, I64(t)), TILE)
            total = builder.load(address, align=8)
            for p in range(0, PARTS, 2):
                both = builder.extract_value(sums, t * PARTS + p)
                if PARTS > 1:
                    high = builder.sext(builder.extract_value(sums, t * PARTS + p + 1), _WORDS)
                    high = builder.shl(high, splat(builder, I32(12), TILE))
                    both = builder.sitofp(builder.add(builder.sext(both, _WORDS), high), _FLOATS)
                worth = splat(builder, builder.fmul(unit, unit.type(2.0 ** (12 * p))), TILE)
                more = builder.fmul(both, worth, flags=["contract"])
                total = builder.fadd(total, more, flags=["contract"])
            builder.store(total, address, align=8)
