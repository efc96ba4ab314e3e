"""Plan memory once: each buffer gets an offset, and reuses the room of buffers that are dead."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from graphdl.backends.native.ir.expr import Buffer, Home
from graphdl.backends.native.ir.kernel import HostCall
from graphdl.backends.native.schedule.phases import Phase

_ALIGNMENT = 64


@dataclass(frozen=True)
class Memory:
    offsets: dict[Buffer, int]
    arena_bytes: int
    scratch_bytes: int


def allocate(phases: Sequence[Phase | HostCall], row_count: Buffer) -> Memory:
    moments: list[list[Buffer]] = [[row_count]]
    offsets: dict[Buffer, int] = {}
    scratch_bytes = 0
    for phase in phases:
        if isinstance(phase, HostCall):
            moments.append(phase.buffers)
            continue
        used = [stage.reads + stage.writes for stage in phase.stages]
        moments += used if len(phase.bundles) == 1 else [[buffer for buffers in used for buffer in buffers]]
        for stage in phase.stages:
            scratch_bytes = max(scratch_bytes, _place([k.buffers for k in stage.kernels], Home.SCRATCH, offsets))
    return Memory(offsets, _place([*moments, [row_count]], Home.ARENA, offsets), scratch_bytes)


def _place(moments: list[list[Buffer]], home: Home, offsets: dict[Buffer, int]) -> int:
    """Give offsets to the buffers of one home, which each live from their first moment to their last."""
    last = {buffer: time for time, buffers in enumerate(moments) for buffer in buffers if buffer.home is home}
    holes: list[tuple[int, int]] = []  # (start, end), in order
    top = 0
    for time, buffers in enumerate(moments):
        present = [buffer for buffer in dict.fromkeys(buffers) if buffer.home is home]
        for buffer in (buffer for buffer in present if buffer not in offsets):
            size = _room(buffer)
            fitting = [hole for hole in holes if hole[1] - hole[0] >= size or hole[1] == top]
            start, end = min(fitting, key=lambda hole: (hole[1] == top, hole[1] - hole[0]), default=(top, top))
            if fitting:
                holes.remove((start, end))
            if start + size < end:
                bisect.insort(holes, (start + size, end))
            offsets[buffer], top = start, max(top, start + size)
        for buffer in (buffer for buffer in present if last[buffer] == time):
            _free(holes, offsets[buffer], offsets[buffer] + _room(buffer))
    return top


def _room(buffer: Buffer) -> int:
    return -(-max(buffer.bytes, 1) // _ALIGNMENT) * _ALIGNMENT


def _free(holes: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect(holes, (start, end))
    if at < len(holes) and holes[at][0] == end:
        end = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        at -= 1
        start = holes.pop(at)[0]
    holes.insert(at, (start, end))
