"""32 numbers of 16 bits, held as `bits`: leaves' numbers, and parts of their values."""

from typing import Any

from llvmlite import ir
from numba import types

from whatmatters.kernels.simd.llvm import (
    I16,
    I32,
    I64,
    address_of,
    call,
    operation,
    splat,
    supports,
)
from whatmatters.kernels.simd.vectors import WORDS, bits

LANES = 32

_BITS, _SHORTS, _PAIRS = (ir.VectorType(*of) for of in ((I64, WORDS), (I16, LANES), (I32, 16)))


@operation(types.int64)
def picks_quickly(builder: Any) -> Any:
    """Whether `pick` is one instruction on this processor."""
    return I64(int(supports("avx512bw")))


def picked(builder: Any, shorts: Any, at: Any, places: Any) -> Any:
    """For other operations: `shorts[at + place % 64]` for each of the places."""
    if supports("avx512bw"):
        starts = at, builder.add(at, I64(LANES))
        low, high = (builder.load(address_of(builder, shorts, i, LANES), align=2) for i in starts)
        return call(builder, "llvm.x86.avx512.vpermi2var.hi.512", _SHORTS, low, places, high)
    found, places = _SHORTS(None), builder.and_(places, splat(builder, I16(63), LANES))
    for lane in map(I32, range(LANES)):
        place = builder.add(at, builder.zext(builder.extract_element(places, lane), I64))
        found = builder.insert_element(found, builder.load(builder.gep(shorts, [place])), lane)
    return found


@operation(bits)
def pick(builder: Any, shorts: Any, at: Any, places: Any) -> Any:
    """`shorts[at + place]` for each of the places, which are under 64."""
    return builder.bitcast(picked(builder, shorts, at, builder.bitcast(places, _SHORTS)), _BITS)


@operation(bits)
def each(builder: Any, value: Any) -> Any:
    """`value` in every lane."""
    return builder.bitcast(splat(builder, value, LANES, I16), _BITS)


@operation(bits)
def where_above(builder: Any, floats: Any, at: Any, border: Any, value: Any) -> Any:
    """`value` where the float is above the border, and else 0."""
    given = builder.load(address_of(builder, floats, at, LANES), align=4)
    flags = builder.fcmp_ordered(">", given, splat(builder, border, LANES))
    chosen = builder.select(flags, splat(builder, value, LANES, I16), _SHORTS(None))
    return builder.bitcast(chosen, _BITS)


@operation(bits)
def add_pairs(builder: Any, sums: Any, shorts: Any, shift: Any) -> Any:
    """Add each two neighbours, taken as 32 bits and shifted down, to a 32-bit sum."""
    pairs = builder.lshr(builder.bitcast(shorts, _PAIRS), splat(builder, shift, 16, I32))
    return builder.bitcast(builder.add(builder.bitcast(sums, _PAIRS), pairs), _BITS)


@operation(types.void)
def add_bits(builder: Any, shorts: Any, at: Any, more: Any) -> None:
    """`shorts[at : at + LANES] |= more`."""
    address = address_of(builder, shorts, at, LANES)
    both = builder.or_(builder.load(address, align=2), builder.bitcast(more, _SHORTS))
    builder.store(both, address, align=2)


@operation(types.int64)
def lane(builder: Any, items: Any, at: Any) -> Any:
    """The 16 bits at this position, whatever the items' type."""
    return builder.zext(
        builder.load(builder.gep(builder.bitcast(items, I16.as_pointer()), [at])), I64
    )
