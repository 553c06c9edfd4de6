"""What it takes to write an operation for the kernels in LLVM's own terms.

Vectors use its portable types, which it lowers for any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def supports(feature: str) -> bool:
    return f"+{feature}" in _FEATURES


HAS_MASKS = supports("avx512bw")  # one bit a lane, and four times the room in vector registers


def operation(returns: Any) -> Callable[[Callable[..., Any]], Any]:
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


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def address_of(builder: Any, pointer: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(pointer.type.pointee, lanes)
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def splat(builder: Any, value: Any, lanes: int, item: Any = None) -> Any:
    if item is not None and item != value.type:
        value = builder.trunc(value, item)
    vector = ir.VectorType(value.type, lanes)
    one = builder.insert_element(ir.Constant(vector, None), value, I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, lanes), None))


def flags_of(builder: Any, word: Any, lanes: int) -> Any:
    low = word if lanes == 64 else builder.trunc(word, ir.IntType(lanes))
    return builder.bitcast(low, ir.VectorType(I1, lanes))


def select(builder: Any, word: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes whose bits are set in `word`, and `other` in the rest."""
    if HAS_MASKS:
        return builder.select(flags_of(builder, word, chosen.type.count), chosen, other)
    masks = _masks(builder, word, chosen.type)
    return builder.select(builder.icmp_signed("<", masks, masks.type(None)), chosen, other)


def add_if(builder: Any, word: Any, sums: Any, amounts: Any) -> Any:
    """Add in the lanes whose bits are set in `word`."""
    plus = builder.add if isinstance(sums.type.element, ir.IntType) else builder.fadd
    if HAS_MASKS:
        return select(builder, word, plus(sums, amounts), sums)
    masks = _masks(builder, word, sums.type)
    kept = builder.and_(masks, builder.bitcast(amounts, masks.type))
    return plus(sums, builder.bitcast(kept, sums.type))


def _masks(builder: Any, word: Any, like: Any) -> Any:
    """Lanes of all ones or all zeros. Reading them from a table beats spreading the bits."""
    item = like.element if isinstance(like.element, ir.IntType) else I64
    n = min(8, 256 // item.width)
    rows = [[-(bits >> lane & 1) for lane in range(n)] for bits in range(1 << n)]
    kind, name = ir.VectorType(item, n), f"masks{item.width}"
    table = builder.module.globals.get(name) or cgutils.global_constant(
        builder.module, name, ir.Constant.literal_array([kind(row) for row in rows])
    )
    parts = [
        builder.load(builder.gep(table, [I64(0), builder.and_(shifted, I64(len(rows) - 1))]))
        for shifted in (builder.lshr(word, I64(first)) for first in range(0, like.count, n))
    ]
    while len(parts) > 1:
        both = ir.VectorType(I32, n := 2 * n)([*range(n)])
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return parts[0]
