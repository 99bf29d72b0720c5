"""Processor instructions that Numba has no name for. LLVM lowers them for whichever processor is at hand.

None checks bounds. A mask covers `WIDTH` bytes from `at`, with the first byte in its lowest bit.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WIDTH = 32

_I8, _I64, _I128 = ir.IntType(8), ir.IntType(64), ir.IntType(128)
_BYTES = ir.VectorType(_I8, WIDTH)


def _instruction(*parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Make an integer function out of one that emits its code. A parameter of None is an array, given as a pointer."""

    def declare(emit: Callable[..., Any]) -> Any:
        def typed(typing_context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                values = [
                    context.cast(builder, value, kind, wanted)
                    if wanted
                    else context.make_array(kind)(context, builder, value).data
                    for value, kind, wanted in zip(
                        [builder.extract_value(arguments[0], n) for n in range(len(given))],
                        given,
                        parameters,
                        strict=True,
                    )
                ]
                return emit(builder, *values)

            return types.int64(types.StarArgTuple(given)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return declare


def _load(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1)


def _spread(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_BYTES(None), builder.trunc(byte, _I8), _I64(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _I64)


@_instruction(None, types.int64, types.int64)
def equal(builder: Any, data: Any, at: Any, byte: Any) -> Any:
    """The mask of bytes that are `byte`."""
    return _mask(builder, builder.icmp_unsigned("==", _load(builder, data, at, _BYTES), _spread(builder, byte)))


@_instruction(None, types.int64, types.int64)
def equal_folded(builder: Any, data: Any, at: Any, letter: Any) -> Any:
    """The mask of bytes that are a lower-case ASCII `letter` or its capital."""
    lowered = builder.or_(_load(builder, data, at, _BYTES), _BYTES(0x20))
    return _mask(builder, builder.icmp_unsigned("==", lowered, _spread(builder, letter)))


@_instruction(None, types.int64, types.int64)
def at_least(builder: Any, data: Any, at: Any, byte: Any) -> Any:
    """The mask of bytes that are `byte` or more."""
    return _mask(builder, builder.icmp_unsigned(">=", _load(builder, data, at, _BYTES), _spread(builder, byte)))


@_instruction(None, types.int64)
def letters(builder: Any, data: Any, at: Any) -> Any:
    """The mask of ASCII letters."""
    place = builder.sub(builder.or_(_load(builder, data, at, _BYTES), _BYTES(0x20)), _BYTES(ord("a")))
    return _mask(builder, builder.icmp_unsigned("<", place, _BYTES(26)))


@_instruction(None, types.int64, types.int64)
def load_bytes(builder: Any, data: Any, at: Any, count: Any) -> Any:
    """Up to eight bytes as one integer, with zeros after the first `count`, which may be any number."""
    count = builder.select(builder.icmp_signed("<", count, _I64(0)), _I64(0), count)
    kept = builder.sub(builder.shl(_I64(1), builder.shl(count, _I64(3))), _I64(1))
    kept = builder.select(builder.icmp_signed("<", count, _I64(8)), kept, _I64(-1))
    return builder.and_(_load(builder, data, at, _I64), kept)


@_instruction(None, types.int64, None, types.int64)
def copy_vector(builder: Any, target: Any, to: Any, data: Any, at: Any) -> Any:
    """Copy `WIDTH` bytes."""
    place = builder.bitcast(builder.gep(target, [to]), _BYTES.as_pointer())
    builder.store(_load(builder, data, at, _BYTES), place, align=1)
    return _I64(WIDTH)


@_instruction(types.int64)
def lowest_bit(builder: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return builder.cttz(mask, ir.IntType(1)(0))


@_instruction(types.int64)
def count_bits(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@_instruction(types.int64, types.int64)
def mix(builder: Any, one: Any, other: Any) -> Any:
    """The two halves of a 128-bit product, folded together."""
    product = builder.mul(builder.zext(one, _I128), builder.zext(other, _I128))
    return builder.xor(builder.trunc(product, _I64), builder.trunc(builder.lshr(product, _I128(64)), _I64))
