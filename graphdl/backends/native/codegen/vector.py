"""Vectors of LLVM values with NumPy's operators, so that an op's one formula can emit its own code."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from graphdl.backends.native.codegen.llvm_text import Function, Int

SCALARS = {"float32": "float", "float64": "double", "bool": "i1"}
SCALARS |= {f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_Operator: TypeAlias = "Callable[[Vector, Vector | float], Vector]"


def _arithmetic(on_floats: str, on_integers: str, swapped: bool = False) -> _Operator:
    def apply(self: Vector, other: Vector | float) -> Vector:
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        return self.emit(f"{on_floats if self.is_float else on_integers} {a.typed}, {b.name}")

    return apply


def _comparison(on_floats: str, on_integers: str) -> _Operator:
    def compare(self: Vector, other: Vector | float) -> Vector:
        if self.mask is not None and on_integers == "ne" and not isinstance(other, Vector) and other == 0:
            return self.mask
        test = f"fcmp {on_floats}" if self.is_float else f"icmp {on_integers}"
        return self.emit(f"{test} {self.typed}, {self.like(other).name}", "bool")

    return compare


@dataclass(frozen=True, eq=False)
class Vector:
    """An LLVM vector value. Its operators emit instructions."""

    function: Function
    dtype: str
    lanes: int
    name: str
    # For 1s and 0s that came from a comparison, its mask.
    mask: Vector | None = None

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return self.emit(f"fneg {self.typed}") if self.is_float else 0 - self

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.name}"

    def named(self, name: str, dtype: str | None = None) -> Vector:
        return Vector(self.function, dtype or self.dtype, self.lanes, name)

    def emit(self, instruction: str, dtype: str | None = None) -> Vector:
        return self.named(self.function.let(instruction), dtype)

    def like(self, value: Vector | float) -> Vector:
        return value if isinstance(value, Vector) else constant(self.function, self.dtype, self.lanes, value)

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        arguments = [(self.type, self.like(value).name) for value in (self, *others)]
        return self.named(self.function.call(self.type, f"llvm.{name}.{_suffix(self.dtype, self.lanes)}", *arguments))

    def multiply_add(self, factor: Vector | float, term: Vector | float) -> Vector:
        """`self * factor + term`, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, term) if self.is_float else self * factor + term

    def select(self, a: Vector, b: Vector) -> Vector:
        return a.emit(f"select {self.typed}, {a.typed}, {b.typed}")

    def bits_as(self, dtype: str) -> Vector:
        return self.emit(f"bitcast {self.typed} to {vector_type(dtype, self.lanes)}", dtype)

    def astype(self, dtype: str) -> Vector:
        if dtype == self.dtype:
            return self
        is_signed, to_float = self.dtype.startswith("int"), dtype.startswith("float")
        if dtype == "bool":
            return self != 0
        if self.dtype == "bool":
            one, zero = (constant(self.function, dtype, self.lanes, value) for value in (1, 0))
            return Vector(self.function, dtype, self.lanes, self.select(one, zero).name, mask=self)
        if self.is_float and not to_float:
            wide = self.emit(f"fptosi {self.typed} to {vector_type('int64', self.lanes)}", "int64")
            return wide.emit(f"freeze {wide.typed}").astype(dtype)
        growth = np.dtype(dtype).itemsize - np.dtype(self.dtype).itemsize
        if to_float:
            verb = ("fpext" if growth > 0 else "fptrunc") if self.is_float else "sitofp" if is_signed else "uitofp"
        else:
            verb = "trunc" if growth < 0 else "bitcast" if growth == 0 else "sext" if is_signed else "zext"
        return self.emit(f"{verb} {self.typed} to {vector_type(dtype, self.lanes)}", dtype)

    def shuffled(self, other: Vector, picks: Sequence[int]) -> Vector:
        """Pick lanes by number. The other vector's numbers follow this one's."""
        order = ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(f"shufflevector {self.typed}, {other.typed}, <{self.lanes} x i32> <{order}>")

    def lane(self, number: int) -> str:
        return self.function.let(f"extractelement {self.typed}, i32 {number}")

    def with_lane(self, number: int, scalar: Int) -> Vector:
        return self.emit(f"insertelement {self.typed}, {SCALARS[self.dtype]} {scalar}, i32 {number}")

    def store(self, pointer: str, live: int) -> None:
        """Write the first `live` lanes."""
        align = f"align {np.dtype(self.dtype).itemsize}"
        if self.dtype == "bool":
            self.astype("uint8").store(pointer, live)
        elif live == 1:
            self.function.do(f"store {SCALARS[self.dtype]} {self.lane(0)}, ptr {pointer}, {align}")
        elif live == self.lanes:
            self.function.do(f"store {self.typed}, ptr {pointer}, {align}")
        else:
            mask = first_lanes(self.function, self.lanes, live)
            callee = f"llvm.masked.store.{_suffix(self.dtype, self.lanes)}.p0"
            self.function.call("void", callee, (self.type, self.name), ("ptr", pointer), (mask.type, mask.name))


def vector_type(dtype: str, lanes: int) -> str:
    return f"<{lanes} x {SCALARS[dtype]}>"


@cache
def _suffix(dtype: str, lanes: int) -> str:
    return f"v{lanes}{'f' if dtype.startswith('float') else 'i'}{8 * np.dtype(dtype).itemsize}"


@cache
def _literal(dtype: str, value: float) -> str:
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            return f"{SCALARS[dtype]} 0x{struct.pack('>d', np.dtype(dtype).type(value)).hex()}"
    half = 1 << (8 * np.dtype(dtype).itemsize - 1)
    return f"{SCALARS[dtype]} {(int(value) + half) % (2 * half) - half}"


def constant(function: Function, dtype: str, lanes: int, value: float) -> Vector:
    return Vector(function, dtype, lanes, f"splat ({_literal(dtype, value)})")


def constants(function: Function, dtype: str, values: Sequence[float]) -> Vector:
    return Vector(function, dtype, len(values), f"<{', '.join(_literal(dtype, value) for value in values)}>")


def first_lanes(function: Function, lanes: int, live: int) -> Vector:
    return constants(function, "bool", [lane < live for lane in range(lanes)])


def splat(function: Function, dtype: str, lanes: int, scalar: Int) -> Vector:
    first = Vector(function, dtype, lanes, "poison").with_lane(0, scalar)
    return first.shuffled(first, [0] * lanes)


def load_scalar(function: Function, dtype: str, pointer: str) -> str:
    return function.let(f"load {SCALARS[dtype]}, ptr {pointer}, align {np.dtype(dtype).itemsize}")


def load_vector(function: Function, dtype: str, lanes: int, pointer: str, live: int) -> Vector:
    """Read `live` entries, and touch no memory beyond them."""
    if dtype == "bool":
        return load_vector(function, "uint8", lanes, pointer, live).astype(dtype)
    if live == 1:
        return splat(function, dtype, lanes, load_scalar(function, dtype, pointer))
    zero = constant(function, dtype, lanes, 0)
    if live == lanes:
        return zero.emit(f"load {zero.type}, ptr {pointer}, align {np.dtype(dtype).itemsize}")
    mask = first_lanes(function, lanes, live)
    arguments = ("ptr", pointer), (mask.type, mask.name), (zero.type, zero.name)
    return zero.named(function.call(zero.type, f"llvm.masked.load.{_suffix(dtype, lanes)}.p0", *arguments))


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square of vectors, by interleaving its halves once for each bit of its size. Missing rows are 0."""
    lanes, half = rows[0].lanes, rows[0].lanes // 2
    square = [rows[row] if row < len(rows) else rows[0].named("zeroinitializer") for row in range(lanes)]
    picks = [[start + lane // 2 + lanes * (lane % 2) for lane in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        square = [square[row].shuffled(square[row + half], pick) for row in range(half) for pick in picks]
    return square
