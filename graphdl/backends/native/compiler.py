"""The passes from a Program to LLVM's text, in order."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphdl.backends.native.codegen.driver import Driver, Source
from graphdl.backends.native.codegen.timing import describe
from graphdl.backends.native.ir.expr import Buffer
from graphdl.backends.native.ir.kernel import HostCall, Kernel
from graphdl.backends.native.passes.in_place import commit_state
from graphdl.backends.native.passes.lower import lower
from graphdl.backends.native.passes.merge_loops import merge_axes
from graphdl.backends.native.runtime.frame import Needs
from graphdl.backends.native.runtime.profile import Site
from graphdl.backends.native.schedule.allocate import allocate
from graphdl.backends.native.schedule.partition import partition
from graphdl.backends.native.schedule.phases import Phase, arrange
from graphdl.backends.native.schedule.tiler import Tiler
from graphdl.backends.native.target import Target
from graphdl.graph import Program, walk


@dataclass(frozen=True)
class Plan:
    """All that is decided before any code is emitted."""

    phases: list[Phase | HostCall]
    row_count: Buffer
    tiler: Tiler


def plan(program: Program, rows: int, target: Target) -> Plan:
    lowered = lower(program, rows)
    steps = commit_state(lowered.steps, lowered.commits)
    steps = [merge_axes(step) if isinstance(step, Kernel) else step for step in steps]
    tiler = Tiler(target)
    return Plan(arrange(partition(steps, rows, tiler)), lowered.row_count, tiler)


@dataclass(frozen=True)
class Generated:
    text: str
    needs: Needs
    # What each of a profile's counters is for.
    sites: list[Site]


def generate(
    program: Program, rows: int, target: Target, advances: Mapping[Source, tuple[int, int]], is_timed: bool = False
) -> Generated:
    planned = plan(program, rows, target)
    memory = allocate(planned.phases, planned.row_count)
    driver = Driver(planned.tiler, memory, advances, is_timed)
    driver.emit(planned.phases, planned.row_count)
    positions = {node: position for position, node in enumerate(walk(program.roots))}
    host_calls = [
        [positions[call.node], *(memory.offsets[buffer] for buffer in call.buffers)]
        for call in planned.phases
        if isinstance(call, HostCall)
    ]
    shared = [phase for phase in planned.phases if isinstance(phase, Phase) and len(phase.bundles) > 1]
    cycles = sum(stage.cycles for phase in shared for stage in phase.stages)
    copies_weights = any(
        len(stage.kernels) > 1 and not stage.blocks.per_row for phase in shared for stage in phase.stages
    )
    needs = Needs(list(driver.arguments), memory.arena_bytes, memory.scratch_bytes, host_calls, cycles, copies_weights)
    return Generated(str(driver.module), needs, [describe(kernel) for kernel in driver.timed_kernels])
