"""A running sum for each of 128 rows, held in registers.

A sum is kept as two 32-bit halves, since one mask then serves 32 lanes, where it would serve 8.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from whatmatters.kernels.simd.llvm import I1, I16, I32, I64, address_of, operation, splat

STRIP = 128  # rows

_VECTOR = ir.VectorType(I32, 16)
_COUNT = STRIP // 16
_ALL = ir.ArrayType(_VECTOR, 2 * _COUNT)


class _Halves(types.Type):
    """All the low halves, and then all the high ones."""


halves = _Halves("halves")
register_model(_Halves)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ALL))


@operation(halves)
def no_sums(builder: Any) -> Any:
    return _ALL(None)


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
