"""What PTX's instructions compute, from the ISA's manual. Each array has a value for each thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TYPES: dict[str, Any] = {
    f"{kind}{bits}": np.dtype(f"{code}{bits // 8}")
    for kind, code in {"b": "u", "u": "u", "s": "i", "f": "f"}.items()
    for bits in (16, 32, 64)
} | {"bf16": np.dtype("u2"), "pred": np.dtype("u8")}

COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def to_bf16(values: Array) -> Array:
    """The bits, rounded to nearest with ties to even."""
    bits = values.astype(np.float32).view(np.uint32).astype(np.uint64)
    return np.where(np.isnan(values), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def from_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def byte(words: Array, index: Array | int) -> Array:
    return words >> 8 * index & 255


def permute_bytes(low: Array, high: Array, selector: Array) -> Array:
    both = low.astype(np.uint64) | high.astype(np.uint64) << 32
    return np.bitwise_or.reduce([byte(both, selector.astype(np.uint64) >> 4 * i & 7) << 8 * i for i in range(4)])


def insert_bits(field: Array, word: Array, start: Array, length: Array) -> Array:
    mask = (1 << length) - 1 << start
    return word & ~mask | field << start & mask


def multiply_add_down(a: Array, b: Array, c: Array) -> Array:
    exact = a.astype(np.float64) * b + c
    nearest = exact.astype(np.float32)
    return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


# By the opcode without its last type, which the operands and the result have.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "bfi": insert_bits,
    "copysign": lambda sign, size: np.copysign(size, sign),
    "div": np.floor_divide,
    "div.rn": np.divide,
    "dp4a.u32": lambda a, b, total: total + sum(byte(a, i) * byte(b, i) for i in range(4)),
    "ex2.approx.ftz": lambda x: np.where(x < -126, 0, np.exp2(x)),
    "fma.rm": multiply_add_down,
    "fma.rn": lambda a, b, c: a.astype(np.float64) * b + c,
    "mad.lo": lambda a, b, c: a * b + c,
    "max": np.fmax,
    "min": np.fmin,
    "mul": np.multiply,
    "mul.lo": np.multiply,
    "neg": np.negative,
    "or": np.bitwise_or,
    "prmt": permute_bytes,
    "rcp.rn": np.reciprocal,
    "rem": np.fmod,
    "rsqrt.approx": lambda x: 1 / np.sqrt(x),
    "shl": np.left_shift,
    "shr": np.right_shift,
    "sqrt.rn": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}


def multiply_matrices(types: tuple[str, ...], a: Array, b: Array, c: Array) -> Array:
    """`mma.m16n8`. The operands and the result are words of [warps, 32 lanes, registers]."""
    group, member = np.divmod(np.arange(32), 4)

    def unpack(words: Array, kind: str) -> Array:
        plain = {"s8": np.int8, "u8": np.uint8, "f16": np.float16}
        values = from_bf16(words.view(np.uint16)) if kind == "bf16" else words.view(plain[kind])
        return values.astype(np.float64).reshape(*words.shape, -1)

    a, b = unpack(a, types[1]), unpack(b, types[2])
    warps, per_word = len(a), a.shape[-1]
    left, right = np.zeros((warps, 16, 8 * per_word)), np.zeros((warps, 8 * per_word, 8))
    for element in range(per_word):
        term = member * per_word + element
        for register in range(4):
            left[:, group + 8 * (register % 2), term + 4 * per_word * (register // 2)] = a[:, :, register, element]
        for register in range(2):
            right[:, term + 4 * per_word * register, group] = b[:, :, register, element]
    product = left @ right
    held = np.stack([product[:, group + 8 * (register // 2), 2 * member + register % 2] for register in range(4)], -1)
    return (held + c.view(TYPES[types[3]])).astype(TYPES[types[0]]).view(np.uint32)
