"""Flushing of denormal numbers to zero, since arithmetic on them is up to a hundred times slower."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphdl.backends.native.codegen.llvm_text import Function
from graphdl.backends.native.target import Target

_X86_FLUSH_BITS = 0x8040
_ARM_FLUSH_BIT = 1 << 24


@contextmanager
def flushed_denormals(function: Function, target: Target) -> Iterator[None]:
    """Emit code that sets the thread's flush mode before the body, and restores it after."""
    if target.is_x86:
        saved, flushing = function.allocate("i32"), function.allocate("i32")
        function.call("void", "llvm.x86.sse.stmxcsr", ("ptr", saved))
        mode = function.let(f"or i32 {function.let(f'load i32, ptr {saved}')}, {_X86_FLUSH_BITS}")
        function.do(f"store i32 {mode}, ptr {flushing}")
        function.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", flushing))
        yield
        function.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", saved))
    elif target.is_arm:
        saved = function.call("i64", "llvm.aarch64.get.fpcr")
        function.call("void", "llvm.aarch64.set.fpcr", ("i64", function.let(f"or i64 {saved}, {_ARM_FLUSH_BIT}")))
        yield
        function.call("void", "llvm.aarch64.set.fpcr", ("i64", saved))
    else:
        yield
