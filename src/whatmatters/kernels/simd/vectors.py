"""Vector operations for the tree kernels, which Numba does not find by itself.

Arrays come as pointers, and nothing checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from whatmatters.kernels.simd.llvm import (
    HAS_MASKS,
    I1,
    I8,
    I16,
    I32,
    I64,
    add_if,
    address_of,
    call,
    flags_of,
    operation,
    select,
    splat,
    supports,
)

WORDS = 8
ROWS = 64 * WORDS  # in one set of bits

_BITS = ir.VectorType(I64, WORDS)
LANES = 32  # numbers of 16 bits, which `bits` can hold in place of a set

_SHORTS, _PAIRS = ir.VectorType(I16, LANES), ir.VectorType(I32, 16)


class _Bits(types.Type):
    """A set of up to `ROWS` rows, held in registers. It has `&`, `|` and `~`."""


bits = _Bits("bits")
register_model(_Bits)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


def _within(lanes: int) -> Any:
    @operation(types.int64)
    def within(builder: Any, keys: Any, offset: Any, low: Any, width: Any) -> Any:
        """One bit for each of `lanes` keys: set where `outside` gives 0."""
        given = builder.load(address_of(builder, keys, offset, lanes), align=4)
        shifted = builder.sub(given, splat(builder, low, lanes, I32))
        flags = builder.icmp_unsigned("<=", shifted, splat(builder, width, lanes, I32))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes)), I64)

    return within


def _add(lanes: int) -> Any:
    @operation(types.void)
    def add(builder: Any, sums: Any, offset: Any, word: Any, amount: Any) -> None:
        """`sums[offset + i] += amount` for each of the word's low bits i that is set."""
        address = address_of(builder, sums, offset, lanes)
        new = add_if(builder, word, builder.load(address, align=8), splat(builder, amount, lanes))
        builder.store(new, address, align=8)

    return add


within8, within16, within32, within64 = map(_within, (8, 16, 32, 64))
add8, add16, add32, add64 = map(_add, (8, 16, 32, 64))


@operation(types.void)
def settle8(builder: Any, out: Any, at: Any, sums: Any, offset: Any, *numbers: Any) -> None:
    """Move 8 sums to `out` as `(sum + own) * unit / divisor + base`, leaving zeros."""
    own, unit, divisor, base = (splat(builder, number, 8) for number in numbers)
    address = address_of(builder, sums, offset, 8)
    total = builder.sitofp(builder.add(builder.load(address, align=8), own), unit.type)
    total = builder.fadd(builder.fdiv(builder.fmul(total, unit), divisor), base)
    builder.store(ir.Constant(own.type, None), address, align=8)
    builder.store(total, address_of(builder, out, at, 8), align=8)


@operation(types.UniTuple(types.int64, 2))
def key_range(builder: Any, keys: Any, offset: Any, lanes: Any) -> Any:
    """The least and the greatest of 8, 16 or 32 unsigned keys."""
    ends = []
    for name in ("umin", "umax"):
        best = cgutils.alloca_once(builder, ir.VectorType(I32, 8))
        builder.store(builder.load(address_of(builder, keys, offset, 8), align=4), best)
        with cgutils.for_range_slice(builder, I64(8), lanes, I64(8)) as (lane, _):
            more = builder.load(address_of(builder, keys, builder.add(offset, lane), 8), align=4)
            builder.store(
                call(builder, f"llvm.{name}.v8i32", more.type, builder.load(best), more), best
            )
        end = call(builder, f"llvm.vector.reduce.{name}.v8i32", I32, builder.load(best))
        ends.append(builder.zext(end, I64))
    return cgutils.pack_array(builder, ends)


@operation(bits)
def load(builder: Any, sets: Any, index: Any) -> Any:
    """The set at `index` in an array of sets, each `WORDS` 64-bit words."""
    return builder.load(address_of(builder, sets, builder.mul(index, I64(WORDS)), WORDS), align=8)


@operation(types.void)
def store(builder: Any, sets: Any, index: Any, rows: Any) -> None:
    builder.store(rows, address_of(builder, sets, builder.mul(index, I64(WORDS)), WORDS), align=8)


@operation(bits)
def either(builder: Any, rows: Any, flip: Any) -> Any:
    """The set, or with `flip` -1 all the other rows."""
    return builder.xor(rows, builder.bitcast(splat(builder, flip, 2 * WORDS, I32), _BITS))


@operation(types.int64)
def count(builder: Any, rows: Any) -> Any:
    """The size of a set."""
    each = call(builder, f"llvm.ctpop.v{WORDS}i64", _BITS, rows)
    return call(builder, f"llvm.vector.reduce.add.v{WORDS}i64", I64, each)


@operation(types.int64)
def occupied(builder: Any, rows: Any) -> Any:
    """One bit for each word of the set that is not empty."""
    flags = builder.icmp_unsigned("!=", rows, ir.Constant(_BITS, None))
    return builder.zext(builder.bitcast(flags, ir.IntType(WORDS)), I64)


@operation(types.int64)
def word_of(builder: Any, rows: Any, index: Any) -> Any:
    return builder.extract_element(rows, index)


@operation(types.float64)
def weigh(builder: Any, weights: Any, offset: Any, word: Any) -> Any:
    """The sum of `weights[offset + i]` over the word's set bits i."""
    given = builder.load(address_of(builder, weights, offset, 64), align=8)
    kept = select(builder, word, given, ir.Constant(given.type, None))
    total = call(
        builder, "llvm.vector.reduce.fadd.v64f64", ir.DoubleType(), ir.DoubleType()(0), kept
    )
    total.fastmath.add("reassoc")
    return total


@operation(types.void)
def mark(builder: Any, marks: Any, sets: Any, index: Any, value: Any) -> None:
    """Set the 16-bit `marks[row]` to `value` for each row of the set at `index`."""
    for w in range(WORDS):
        at = builder.add(builder.mul(index, I64(WORDS)), I64(w))
        chosen = builder.load(builder.gep(sets, [at]))
        address = address_of(builder, marks, I64(64 * w), 64)
        old, new = builder.load(address, align=2), splat(builder, value, 64, I16)
        builder.store(select(builder, chosen, new, old), address, align=2)


@operation(types.void)
def append16(builder: Any, out: Any, size: Any, items: Any, offset: Any, word: Any) -> None:
    """Copy those of 16 items whose bits are set to `out[size:]`. It may write all 16 places."""
    given = builder.load(address_of(builder, items, offset, 16), align=4)
    flags = flags_of(builder, word, 16)
    if HAS_MASKS:
        name = "llvm.experimental.vector.compress.v16i32"
        packed = call(builder, name, given.type, given, flags, given)
        builder.store(packed, address_of(builder, out, size, 16), align=4)
        return
    for lane in map(I32, range(16)):
        builder.store(builder.extract_element(given, lane), builder.gep(out, [size]))
        size = builder.add(size, builder.zext(builder.extract_element(flags, lane), I64))


@operation(types.int64)
def append_rows(builder: Any, rows: Any, size: Any, word: Any, first: Any) -> Any:
    """Append `first + i` for the word's set bits to a 16-bit list; return its new size.

    It may write up to 64 items past the end.
    """
    if supports("avx512vbmi2"):
        ramp = ir.Constant(ir.VectorType(I8, 64), list(range(64)))
        name, flags = "llvm.experimental.vector.compress.v64i8", flags_of(builder, word, 64)
        packed = call(builder, name, ramp.type, ramp, flags, ramp)
        wide = builder.zext(packed, ir.VectorType(I16, 64))
        address = address_of(builder, rows, size, 64)
        builder.store(builder.add(wide, splat(builder, first, 64, I16)), address, align=2)
    else:  # LLVM's own lowering of that visits all 64 lanes; this takes four set bits a turn
        rest = cgutils.alloca_once(builder, I64)
        builder.store(word, rest)
        stop = builder.add(size, builder.ctpop(word))
        with cgutils.for_range_slice(builder, size, stop, I64(4)) as (at, _):
            for i in range(4):
                left = builder.load(rest)
                row = builder.trunc(builder.add(first, builder.cttz(left, I1(0))), I16)
                builder.store(row, builder.gep(rows, [builder.add(at, I64(i))]))
                builder.store(builder.and_(left, builder.sub(left, I64(1))), rest)
    return builder.add(size, builder.ctpop(word))


@type_callable(operator.and_)
@type_callable(operator.or_)
def _type_binary(context: Any) -> Any:
    return lambda a, b: bits if a == b == bits else None


type_callable(operator.invert)(lambda context: lambda a: bits if a == bits else None)
lower_builtin(operator.and_, bits, bits)(lambda _, builder, __, values: builder.and_(*values))
lower_builtin(operator.or_, bits, bits)(lambda _, builder, __, values: builder.or_(*values))
lower_builtin(operator.invert, bits)(lambda _, builder, __, values: builder.not_(*values))


@operation(types.int64)
def picks_quickly(builder: Any) -> Any:
    """Whether `pick` is one instruction on this processor."""
    return I64(int(HAS_MASKS))


def picked(builder: Any, shorts: Any, at: Any, places: Any) -> Any:
    """For other operations: `shorts[at + place % 64]` for each of the places."""
    if HAS_MASKS:
        starts = at, builder.add(at, I64(LANES))
        low, high = (builder.load(address_of(builder, shorts, i, LANES), align=2) for i in starts)
        return call(builder, "llvm.x86.avx512.vpermi2var.hi.512", _SHORTS, low, places, high)
    n = places.type.count
    found = ir.VectorType(shorts.type.pointee, n)(None)
    places = builder.and_(places, splat(builder, I16(63), n))
    for lane in map(I32, range(n)):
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
