"""The native side of the thread team.

The calling thread posts a ticket for each phase. Every thread then claims bundles, its own share first, so that data
stays in one core's cache from step to step. The caller waits only for bundles that were claimed: a worker that is
late, or has lost its core, holds nothing up.
"""

import sys

from graphdl.backends.native.codegen.denormals import flushed_denormals
from graphdl.backends.native.codegen.llvm_text import Function, Module
from graphdl.backends.native.runtime.thread_pool import MOST_BUNDLES, WORDS_PER_LINE, Shared
from graphdl.backends.native.target import Target

_SPINS_BEFORE_YIELDING = 400
# With no job in hand, a worker goes back to sleep after about a millisecond.
_SPINS_BEFORE_SLEEPING = 4000


def team_module(target: Target) -> Module:
    module = Module()
    _sweep(module)
    _share(module, target)
    _work(module, target)
    return module


def _load(function: Function, word: int) -> str:
    return function.let(f"load atomic i64, ptr {function.offset('%team', word, 'i64')} acquire, align 8")


def _store(function: Function, word: int, value: str) -> None:
    function.do(f"store atomic i64 {value}, ptr {function.offset('%team', word, 'i64')} release, align 8")


def _wait(function: Function, spins: str, target: Target) -> None:
    if target.is_x86:
        function.call("void", "llvm.x86.sse2.pause")
    with function.when(function.test(spins, "sgt", _SPINS_BEFORE_YIELDING)):
        function.call("i32", "SwitchToThread" if sys.platform == "win32" else "sched_yield")


def _sweep(module: Module) -> None:
    """Run every bundle of a ticket that no other thread has claimed, and return how many that was."""
    f = Function(module, "sweep", ["ptr %team", "i64 %ticket", "i64 %thread"], "i64")
    count, threads = f.let(f"and i64 %ticket, {2 * MOST_BUNDLES - 1}"), _load(f, Shared.THREADS)
    first, end = (
        f.let(f"udiv i64 {f.let(f'mul i64 {count}, {at}')}, {threads}") for at in ("%thread", f.add("%thread", 1))
    )
    own = f.let(f"sub i64 {end}, {first}")

    def attempt(turn: str, done: list[str]) -> list[str]:
        # Other threads' bundles are taken from the far end, away from where their owners are.
        stolen = f.let(f"urem i64 {f.let(f'sub i64 {f.add(f.add(end, count), -1)}, {turn}')}, {count}")
        bundle = f.let(f"select i1 {f.let(f'icmp slt i64 {turn}, {own}')}, i64 {f.add(first, turn)}, i64 {stolen}")
        claim = f.offset("%team", f.add(f.multiply(bundle, WORDS_PER_LINE), Shared.CLAIMS), "i64")
        seen, before = f.let(f"load atomic i64, ptr {claim} monotonic, align 8"), f.block
        with f.when(f.test(seen, "ult", "%ticket")):
            swapped, tried = f.let(f"atomicrmw umax ptr {claim}, i64 %ticket acq_rel"), f.block
        is_ours = f.let(f"icmp ult i64 {f.let(f'phi i64 [{seen}, %{before}], [{swapped}, %{tried}]')}, %ticket")
        with f.when(is_ours):
            phase, table = f.word("%team", Shared.PHASE, "ptr"), f.word("%team", Shared.TABLE, "ptr")
            f.do(f"call void {phase}(ptr {table}, i64 {bundle}, i64 %thread)")
        return [f.let(f"add i64 {done[0]}, {f.let(f'zext i1 {is_ours} to i64')}")]

    f.do(f"ret i64 {f.loop(0, count, 1, attempt, [('i64', '0')])[0]}")


def _share(module: Module, target: Target) -> None:
    """Run a phase with whoever helps. A ticket is a rising number, with the count of bundles in its low bits."""
    f = Function(module, "share", ["ptr %team", "i64 %phase", "i64 %table", "i64 %count"])
    finished = _load(f, Shared.DONE)
    _store(f, Shared.PHASE, "%phase")
    _store(f, Shared.TABLE, "%table")
    ticket = f.add(f.add(f.let(f"or i64 {_load(f, Shared.TICKET)}, {2 * MOST_BUNDLES - 1}"), 1), "%count")
    _store(f, Shared.TICKET, str(ticket))
    ours = f.let(f"call i64 @sweep(ptr %team, i64 {ticket}, i64 0)")
    expected = f.let(f"sub i64 {f.add(finished, '%count')}, {ours}")

    def poll(spins: str, _: list[str]) -> None:
        f.leave_if(f.let(f"icmp eq i64 {_load(f, Shared.DONE)}, {expected}"))
        _wait(f, spins, target)

    f.loop(0, sys.maxsize, 1, poll)
    f.do("ret void")


def _work(module: Module, target: Target) -> None:
    f = Function(module, "serve", ["ptr %team", "i64 %thread"])

    def poll(_: str, state: list[str]) -> list[str]:
        last, spins = state
        ticket = _load(f, Shared.TICKET)
        is_new = f.test(ticket, "ne", last)
        with f.when(is_new):
            done = f.let(f"call i64 @sweep(ptr %team, i64 {ticket}, i64 %thread)")
            with f.when(f.test(done, "ne", 0)):
                f.let(f"atomicrmw add ptr {f.offset('%team', Shared.DONE, 'i64')}, i64 {done} release")
        spins = f.let(f"select i1 {is_new}, i64 0, i64 {f.add(spins, 1)}")
        with f.when(f.test(spins, "sgt", _SPINS_BEFORE_SLEEPING)):
            f.leave_if(f.let(f"icmp eq i64 {_load(f, Shared.BUSY)}, 0"))
        _wait(f, spins, target)
        return [ticket, spins]

    f.loop(0, sys.maxsize, 1, poll, [("i64", "0"), ("i64", "0")])
    f.do("ret void")
    entry = Function(module, "work", ["ptr %team", "i64 %thread"])
    with flushed_denormals(entry, target):
        entry.do("call void @serve(ptr %team, i64 %thread)")
    entry.do("ret void")
