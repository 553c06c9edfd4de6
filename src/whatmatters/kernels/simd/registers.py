"""Running sums for 128 rows, held in registers in one of two forms.

*Halves*: a sum is kept as two 32-bit halves, since one mask then serves 32 lanes and not 8.

*Parts*: only a table of 16-bit items can be looked up for 32 rows at once. So a number is cut into
four parts of 12 bits, and 16 numbers can be added before any part overflows.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from whatmatters.kernels.simd.lanes import TILE
from whatmatters.kernels.simd.llvm import (
    I1,
    I16,
    I32,
    I64,
    address_of,
    call,
    flags_of,
    operation,
    splat,
)
from whatmatters.kernels.simd.vectors import picked

STRIP = 128  # rows

_VECTOR = ir.VectorType(I32, 16)
_COUNT = STRIP // 16
_ALL_HALVES = ir.ArrayType(_VECTOR, 2 * _COUNT)

TILES, PARTS, MAX_ADDS = 4, 4, 16
BITS = 46  # of the largest number

_SHORTS, _WORDS = ir.VectorType(I16, TILE), ir.VectorType(I32, TILE)
_FLOATS = ir.VectorType(ir.DoubleType(), TILE)
_ALL_PARTS = ir.ArrayType(_SHORTS, TILES * PARTS)


class _Halves(types.Type):
    """All the low halves, and then all the high ones."""


halves = _Halves("halves")
register_model(_Halves)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ALL_HALVES))


@operation(halves)
def no_sums(builder: Any) -> Any:
    return _ALL_HALVES(None)


@operation(halves)
def add_where(builder: Any, sums: Any, words: Any, at: Any, low: Any, high: Any) -> Any:
    """Add to the rows whose bits are set in the 64-bit words from `at`."""
    masks = builder.bitcast(builder.gep(words, [at]), I16.as_pointer())
    amounts = [splat(builder, half, 16, I32) for half in (low, high)]
    for i in range(_COUNT):
        flags = builder.bitcast(builder.load(builder.gep(masks, [I64(i)])), ir.VectorType(I1, 16))
        for place, amount in zip((i, i + _COUNT), amounts, strict=True):
            old = builder.extract_value(sums, place)
            new = builder.select(flags, builder.add(old, amount), old)
            sums = builder.insert_value(sums, new, place)
    return sums


@operation(types.void)
def store_sums(builder: Any, out: Any, at: Any, sums: Any) -> None:
    """Write the `2 * STRIP` halves to 32-bit items."""
    for place in range(2 * _COUNT):
        address = address_of(builder, out, builder.add(at, I64(16 * place)), 16)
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
    chosen = builder.select(flags_of(builder, rows, TILE), new, old)
    builder.store(chosen, address_of(builder, shorts, at, TILE), align=2)


@operation(parts)
def no_parts(builder: Any) -> Any:
    return _ALL_PARTS(None)


@operation(parts)
def add_picks(builder: Any, sums: Any, table: Any, step: Any, places: Any) -> Any:
    """Add the table's number at each row's place, unless that is 64 or more."""
    for t in range(TILES):
        place = builder.load(address_of(builder, places, I64(t * TILE), TILE), align=2)
        inside = builder.icmp_unsigned("<", place, splat(builder, I16(64), TILE))
        for p in range(PARTS):
            old = builder.extract_value(sums, t * PARTS + p)
            new = builder.add(old, picked(builder, table, builder.mul(step, I64(p)), place))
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
                low, high = (
                    builder.sext(builder.extract_value(sums, t * PARTS + p + i), _WORDS)
                    for i in range(2)
                )
                both = builder.add(low, builder.shl(high, splat(builder, I32(12), TILE)))
                worth = splat(builder, builder.fmul(unit, unit.type(2.0 ** (12 * p))), TILE)
                more = builder.fmul(builder.sitofp(both, _FLOATS), worth, flags=["contract"])
                total = builder.fadd(total, more, flags=["contract"])
            builder.store(total, address, align=8)
