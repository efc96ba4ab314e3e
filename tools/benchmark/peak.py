"""The machine's peak float32 rate: independent fused multiply-adds in registers, on every core at once."""

import ctypes
from threading import Thread

from graphdl._util.cores import usable_cores
from graphdl.backends.native.codegen import vector
from graphdl.backends.native.codegen.llvm_text import Function, Module
from graphdl.backends.native.runtime import jit
from graphdl.backends.native.target import host
from tools.benchmark.measure import best_seconds

_CHAINS, _TURNS = 12, 50_000_000


def peak_flops(vector_bytes: int | None = None) -> float:
    lanes, module = (vector_bytes or host().vector_bytes) // 4, Module()
    function = Function(module, "spin", ["ptr %numbers"])
    factor = vector.load_vector(function, "float32", lanes, "%numbers", lanes)
    starts = [(factor.type, (factor + chain).name) for chain in range(_CHAINS)]
    ends = function.loop(
        0, _TURNS, 1, lambda _, now: [factor.multiply_add(factor, factor.named(x)).name for x in now], starts
    )
    sum(map(factor.named, ends), factor).store("%numbers", lanes)
    function.do("ret void")
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        jit.load(str(module), host(), lambda: (str(module), None)).address("spin")
    )
    cores = usable_cores()

    def spin_everywhere() -> None:
        threads = [Thread(target=spin, args=[(ctypes.c_float * lanes)()]) for _ in range(cores)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    took = best_seconds(spin_everywhere, budget=2)
    return 2 * lanes * _CHAINS * _TURNS * cores / took
