"""Which steps must run before which. Importing networkx for this would take longer than compiling a small model."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from graphdl.backends.native.ir.expr import Buffer


class Step(Protocol):
    @property
    def reads(self) -> list[Buffer]: ...

    @property
    def writes(self) -> list[Buffer]: ...


class Order:
    """The orderings between steps, by position, that keep the meaning of running them in turn."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.before: list[set[int]] = [set() for _ in steps]
        self.after: list[set[int]] = [set() for _ in steps]
        writer: dict[Buffer, int] = {}
        readers: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, step in enumerate(steps):
            self.require((writer[buffer] for buffer in step.reads + step.writes if buffer in writer), position)
            self.require((reader for buffer in step.writes for reader in readers.pop(buffer, [])), position)
            for buffer in step.reads:
                readers[buffer].append(position)
            writer |= dict.fromkeys(step.writes, position)

    def require(self, earlier: Iterable[int], position: int) -> None:
        for other in earlier:
            self.before[position].add(other)
            self.after[other].add(position)

    def all_after(self, position: int) -> set[int]:
        found: set[int] = set()
        fresh = self.after[position]
        while fresh:
            found |= fresh
            fresh = {later for each in fresh for later in self.after[each]} - found
        return found

    def positions(self) -> Iterator[int]:
        """Every step, as near to its present place as the orderings allow."""
        waiting = [len(earlier) for earlier in self.before]
        ready = [position for position, count in enumerate(waiting) if not count]
        while ready:
            yield (position := heapq.heappop(ready))
            for later in self.after[position]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, later)
