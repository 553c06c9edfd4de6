"""Vector operations for the tree kernels, which Numba does not find by itself.

They are written in LLVM's portable vector types, which it lowers for any processor. None
checks its bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WORDS = 8
ROWS = 64 * WORDS  # in one set of bits

_I1, _I8, _I16, _I32, _I64 = map(ir.IntType, (1, 8, 16, 32, 64))
_BITS = ir.VectorType(_I64, WORDS)


class _Bits(types.Type):
    """A set of up to `ROWS` rows, held in registers. It has `&`, `|` and `~`."""


bits = _Bits("bits")
register_model(_Bits)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


def _operation(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels. Integers arrive as 64 bits."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, *given: Any) -> Any:
            def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
                items = cgutils.unpack_tuple(builder, values[0])
                result = emit(
                    builder,
                    *(
                        target.cast(builder, item, kind, types.int64)
                        if isinstance(kind, types.Integer | types.Boolean)
                        else item
                        for item, kind in zip(items, given, strict=True)
                    ),
                )
                return target.get_dummy_value() if returns is types.void else result

            return returns(types.StarArgTuple.from_types(given)), generate

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return define


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _address(builder: Any, pointer: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(pointer.type.pointee, lanes)
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def _splat(builder: Any, value: Any, lanes: int, item: Any = None) -> Any:
    if item is not None and item != value.type:
        value = builder.trunc(value, item)
    vector = ir.VectorType(value.type, lanes)
    one = builder.insert_element(ir.Constant(vector, None), value, _I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_I32, lanes), None))


def _lanes(builder: Any, word: Any, lanes: int) -> Any:
    low = word if lanes == 64 else builder.trunc(word, ir.IntType(lanes))
    return builder.bitcast(low, ir.VectorType(_I1, lanes))


@intrinsic
def pointer(context: Any, array: Any) -> Any:
    """A contiguous array's items, indexed flat and with no test for negative positions."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        return target.make_array(array)(target, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


@_operation(types.int64)
def outside(builder: Any, key: Any, low: Any, width: Any) -> Any:
    """0 if `low <= key <= low + width` as unsigned 32-bit numbers, else 1."""
    key, low, width = (builder.trunc(value, _I32) for value in (key, low, width))
    return builder.zext(builder.icmp_unsigned(">", builder.sub(key, low), width), _I64)


@_operation(types.int64)
def choose(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, without a branch that would be guessed wrong."""
    chosen = builder.select(builder.icmp_signed("!=", condition, _I64(0)), yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@_operation(types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(word, _I1(1))


def _within(lanes: int) -> Any:
    @_operation(types.int64)
    def within(builder: Any, keys: Any, offset: Any, low: Any, width: Any) -> Any:
        """One bit for each of `lanes` keys: set where `outside` gives 0."""
        given = builder.load(_address(builder, keys, offset, lanes), align=4)
        shifted = builder.sub(given, _splat(builder, low, lanes, _I32))
        flags = builder.icmp_unsigned("<=", shifted, _splat(builder, width, lanes, _I32))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes)), _I64)

    return within


def _add(lanes: int) -> Any:
    @_operation(types.void)
    def add(builder: Any, sums: Any, offset: Any, word: Any, amount: Any) -> None:
        """`sums[offset + i] += amount` for each of the word's low bits i that is set."""
        address = _address(builder, sums, offset, lanes)
        old = builder.load(address, align=8)
        plus = builder.add if amount.type == _I64 else builder.fadd
        new = plus(old, _splat(builder, amount, lanes))
        builder.store(builder.select(_lanes(builder, word, lanes), new, old), address, align=8)

    return add


within8, within16, within32 = map(_within, (8, 16, 32))
add8, add16, add32, add64 = map(_add, (8, 16, 32, 64))


@_operation(types.void)
def settle8(builder: Any, out: Any, at: Any, sums: Any, offset: Any, *numbers: Any) -> None:
    """Move 8 sums to `out` as `(sum + own) * unit / divisor + base`, leaving zeros."""
    own, unit, divisor, base = (_splat(builder, number, 8) for number in numbers)
    address = _address(builder, sums, offset, 8)
    total = builder.sitofp(builder.add(builder.load(address, align=8), own), unit.type)
    total = builder.fadd(builder.fdiv(builder.fmul(total, unit), divisor), base)
    builder.store(ir.Constant(own.type, None), address, align=8)
    builder.store(total, _address(builder, out, at, 8), align=8)


@_operation(types.UniTuple(types.int64, 2))
def key_range(builder: Any, keys: Any, offset: Any, lanes: Any) -> Any:
    """The least and the greatest of 8, 16 or 32 unsigned keys."""
    ends = []
    for name in ("umin", "umax"):
        best = cgutils.alloca_once(builder, ir.VectorType(_I32, 8))
        builder.store(builder.load(_address(builder, keys, offset, 8), align=4), best)
        with cgutils.for_range_slice(builder, _I64(8), lanes, _I64(8)) as (lane, _):
            more = builder.load(_address(builder, keys, builder.add(offset, lane), 8), align=4)
            builder.store(
                _call(builder, f"llvm.{name}.v8i32", more.type, builder.load(best), more), best
            )
        end = _call(builder, f"llvm.vector.reduce.{name}.v8i32", _I32, builder.load(best))
        ends.append(builder.zext(end, _I64))
    return cgutils.pack_array(builder, ends)


@_operation(bits)
def load(builder: Any, sets: Any, index: Any) -> Any:
    """The set at `index` in an array of sets, each `WORDS` 64-bit words."""
    return builder.load(_address(builder, sets, builder.mul(index, _I64(WORDS)), WORDS), align=8)


@_operation(types.void)
def store(builder: Any, sets: Any, index: Any, rows: Any) -> None:
    builder.store(rows, _address(builder, sets, builder.mul(index, _I64(WORDS)), WORDS), align=8)


@_operation(types.int64)
def count(builder: Any, rows: Any) -> Any:
    """The size of a set."""
    each = _call(builder, f"llvm.ctpop.v{WORDS}i64", _BITS, rows)
    return _call(builder, f"llvm.vector.reduce.add.v{WORDS}i64", _I64, each)


@_operation(types.int64)
def occupied(builder: Any, rows: Any) -> Any:
    """One bit for each word of the set that is not empty."""
    flags = builder.icmp_unsigned("!=", rows, ir.Constant(_BITS, None))
    return builder.zext(builder.bitcast(flags, ir.IntType(WORDS)), _I64)


@_operation(types.int64)
def word_of(builder: Any, rows: Any, index: Any) -> Any:
    return builder.extract_element(rows, index)


@_operation(types.float64)
def weigh(builder: Any, weights: Any, offset: Any, word: Any) -> Any:
    """The sum of `weights[offset + i]` over the word's set bits i."""
    given = builder.load(_address(builder, weights, offset, 64), align=8)
    kept = builder.select(_lanes(builder, word, 64), given, ir.Constant(given.type, None))
    total = _call(
        builder, "llvm.vector.reduce.fadd.v64f64", ir.DoubleType(), ir.DoubleType()(0), kept
    )
    total.fastmath.add("reassoc")
    return total


@_operation(types.void)
def mark(builder: Any, marks: Any, sets: Any, index: Any, value: Any) -> None:
    """Set the byte `marks[row]` to `value` for each row of the set at `index`."""
    for w in range(WORDS):
        word = builder.load(
            builder.gep(sets, [builder.add(builder.mul(index, _I64(WORDS)), _I64(w))])
        )
        address = _address(builder, marks, _I64(64 * w), 64)
        old, new = builder.load(address, align=1), _splat(builder, value, 64, _I8)
        builder.store(builder.select(_lanes(builder, word, 64), new, old), address, align=1)


def _can_compress() -> bool:
    from numba.core.registry import cpu_target

    return "+avx512vbmi2" in cpu_target.target_context.codegen().magic_tuple()[2]


@_operation(types.int64)
def append_rows(builder: Any, rows: Any, size: Any, word: Any, first: Any) -> Any:
    """Append `first + i` for the word's set bits to a 16-bit list; return its new size.

    It may write up to 64 items past the end.
    """
    if _can_compress():
        ramp = ir.Constant(ir.VectorType(_I8, 64), list(range(64)))
        name, flags = "llvm.experimental.vector.compress.v64i8", _lanes(builder, word, 64)
        packed = _call(builder, name, ramp.type, ramp, flags, ramp)
        wide = builder.zext(packed, ir.VectorType(_I16, 64))
        address = _address(builder, rows, size, 64)
        builder.store(builder.add(wide, _splat(builder, first, 64, _I16)), address, align=2)
    else:  # LLVM's own lowering of that visits all 64 lanes; this takes four set bits a turn
        rest = cgutils.alloca_once(builder, _I64)
        builder.store(word, rest)
        stop = builder.add(size, builder.ctpop(word))
        with cgutils.for_range_slice(builder, size, stop, _I64(4)) as (at, _):
            for i in range(4):
                left = builder.load(rest)
                row = builder.trunc(builder.add(first, builder.cttz(left, _I1(0))), _I16)
                builder.store(row, builder.gep(rows, [builder.add(at, _I64(i))]))
                builder.store(builder.and_(left, builder.sub(left, _I64(1))), rest)
    return builder.add(size, builder.ctpop(word))


@type_callable(operator.and_)
@type_callable(operator.or_)
def _type_binary(context: Any) -> Any:
    return lambda a, b: bits if a == b == bits else None


type_callable(operator.invert)(lambda context: lambda a: bits if a == bits else None)
lower_builtin(operator.and_, bits, bits)(lambda _, builder, __, values: builder.and_(*values))
lower_builtin(operator.or_, bits, bits)(lambda _, builder, __, values: builder.or_(*values))
lower_builtin(operator.invert, bits)(lambda _, builder, __, values: builder.not_(*values))
