"""What it takes to write an operation for the kernels in LLVM's own terms.

Vectors use its portable types, which it lowers for any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))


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


def supports(feature: str) -> bool:
    from numba.core.registry import cpu_target

    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2]
