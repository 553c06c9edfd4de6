"""Pointers and single numbers, without the tests and branches that Numba would add."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from whatmatters.kernels.simd.llvm import I1, I8, I32, I64, operation


@intrinsic
def pointer(context: Any, array: Any) -> Any:
    """A contiguous array's items, indexed flat and with no test for negative positions."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        return target.make_array(array)(target, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


@operation(types.int64)
def outside(builder: Any, key: Any, low: Any, width: Any) -> Any:
    """0 if `low <= key <= low + width` as unsigned 32-bit numbers, else 1."""
    key, low, width = (builder.trunc(value, I32) for value in (key, low, width))
    return builder.zext(builder.icmp_unsigned(">", builder.sub(key, low), width), I64)


@operation(types.int64)
def choose(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, without a branch that would be guessed wrong."""
    chosen = builder.select(builder.icmp_signed("!=", condition, I64(0)), yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@operation(types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(word, I1(1))


@operation(types.int64)
def bits_from(builder: Any, words: Any, position: Any) -> Any:
    """At least 57 bits of a little-endian array, from the bit at `position`. It reads 8 bytes."""
    byte = builder.gep(builder.bitcast(words, I8.as_pointer()), [builder.lshr(position, I64(3))])
    word = builder.load(builder.bitcast(byte, I64.as_pointer()), align=1)
    return builder.lshr(word, builder.and_(position, I64(7)))


@operation(types.void)
def touch(builder: Any, items: Any, offset: Any) -> None:
    """Bring an item's line into the cache. Processors drop a long run of mere prefetches."""
    address = builder.bitcast(builder.gep(items, [offset]), I8.as_pointer())
    builder.asm(ir.FunctionType(ir.VoidType(), [I8]), "", "r", [builder.load(address)], True)


@intrinsic
def shifted(context: Any, items: Any, offset: Any) -> Any:
    """The pointer to `items[offset:]`."""
    return items(items, types.intp), lambda _, builder, __, given: builder.gep(given[0], given[1:])


@operation(types.int64)
def count_bits(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@operation(types.void)
def short_loop(builder: Any) -> None:
    """Keep the enclosing loop from being unrolled, which costs more than a few turns save."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@operation(types.void)
def keep_until_here(builder: Any, *arrays: Any) -> None:
    """End with this if the kernel points into its own arrays, or Numba frees them too early."""
