"""Put stages in order, in phases. Threads share a phase's tasks, and meet before the next."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from graphdl.backends.native.ir.expr import Buffer, Home
from graphdl.backends.native.ir.kernel import HostCall
from graphdl.backends.native.runtime.thread_pool import MOST_BUNDLES
from graphdl.backends.native.schedule.dependencies import dependency_graph
from graphdl.backends.native.schedule.partition import TASK_CYCLES, Stage
from graphdl.backends.native.schedule.split import blocked

# LLVM is slow on very long functions.
_LONGEST_SERIAL_PHASE = 32

# (level, wave): odd levels are the shared row stages, and the stages of one wave do not depend on each other.
_Slot = tuple[int, int]


@dataclass(frozen=True)
class Phase:
    """Bundles of (stage, task), each for one thread to run in order. A single bundle needs no threads."""

    bundles: list[list[tuple[Stage, int]]]

    @property
    def stages(self) -> list[Stage]:
        return list({id(stage): stage for bundle in self.bundles for stage, _ in bundle}.values())


def arrange(parts: list[Stage | HostCall]) -> list[Phase | HostCall]:
    slotted: defaultdict[_Slot, list[Stage | HostCall]] = defaultdict(list)
    for slot, part in _slots(parts):
        slotted[slot].append(part)
    users = Counter(buffer for group in slotted.values() for buffer in {b for p in group for b in p.reads + p.writes})
    phases: list[Phase | HostCall] = []
    for (level, _), group in sorted(slotted.items()):
        stages = [part for part in group if isinstance(part, Stage)]
        phases += [part for part in group if isinstance(part, HostCall)]
        for phase in _phases([_row_stage(stages, users)] if level % 2 else stages):
            last = phases[-1] if phases else None
            is_serial = isinstance(last, Phase) and len(last.bundles) == len(phase.bundles) == 1
            if isinstance(last, Phase) and is_serial and len(last.bundles[0]) < _LONGEST_SERIAL_PHASE:
                last.bundles[0].extend(phase.bundles[0])
            else:
                phases.append(phase)
    return phases


def _slots(parts: list[Stage | HostCall]) -> list[tuple[_Slot, Stage | HostCall]]:
    """Each part as early as it can go; but fills, copies and the like go just before they are needed."""
    dag = dependency_graph(parts)
    by_rows = [isinstance(part, Stage) and part.by_rows for part in parts]
    slots: dict[int, _Slot] = {}
    floating: set[int] = set()
    for position, part in enumerate(parts):
        level, wave = max((slots[other] for other in dag.predecessors(position)), default=(0, -1))
        slots[position] = (level | 1, 0) if by_rows[position] else (level + 1, 0) if level % 2 else (level, wave + 1)
        is_light = isinstance(part, Stage) and not any(kernel.reductions for kernel in part.kernels)
        if is_light and floating.issuperset(dag.predecessors(position)) and dag.out_degree(position):
            floating.add(position)
    ranks = {position: (position, position) for position in slots}
    for position in sorted(floating, reverse=True):
        level, wave = min(slots[other] for other in dag.successors(position))
        if by_rows[position]:
            slots[position] = (level - 1 + level % 2, 0)
        elif level % 2 == 0:
            slots[position] = max(slots[position], (level, wave - 1)) if wave else slots[position]
        first_user = min(ranks[other] for other in dag.successors(position))
        ranks[position] = (first_user[0], position)
    return [(slots[position], parts[position]) for position in sorted(ranks, key=ranks.__getitem__)]


def _row_stage(stages: list[Stage], users: Counter[Buffer]) -> Stage:
    """Join kernels over shared blocks of rows. A buffer that no other stage uses then holds only one block."""
    blocks = stages[0].blocks
    local = {b for stage in stages for b in stage.writes if b.row_size and b.home is Home.ARENA and users[b] == 1}
    for buffer in local:
        buffer.home, buffer.size = Home.SCRATCH, buffer.row_size * blocks.size
    kernels = []
    for (kernel,) in (stage.kernels for stage in stages):
        assert kernel.row_axis is not None
        kernels.append(blocked(kernel, kernel.row_axis, blocks.size, kernel.row_axis.per_row, local))
    setup = [kernel for stage in stages for kernel in stage.setup]
    return Stage(kernels, sum(stage.cycles for stage in stages), blocks, setup)


def _phases(stages: list[Stage]) -> list[Phase]:
    total = sum(stage.cycles for stage in stages)
    if total < 1.5 * TASK_CYCLES:
        return [Phase([[(stage, task) for task in range(stage.blocks.tasks)]]) for stage in stages]
    # Interleaved, so that a thread's share of the bundles is the same share of each stage, step after step.
    jobs = [(stage, task) for stage in stages for task in range(stage.blocks.tasks)]
    jobs.sort(key=lambda job: (job[1] + 0.5) / job[0].blocks.tasks)
    costs = [stage.cycles / stage.blocks.tasks for stage, _ in jobs]
    least = total / (MOST_BUNDLES - 1) if len(stages) > 1 else 0
    bundles: list[list[tuple[Stage, int]]] = []
    filled = float("inf")
    for job, cost in zip(jobs, costs, strict=True):
        if filled >= least:
            bundles.append([])
            filled = 0
        bundles[-1].append(job)
        filled += cost
    return [Phase(bundles)]
