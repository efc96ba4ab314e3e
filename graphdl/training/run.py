"""The steps of one fit, which can be taken in any portions, and taken again."""

from dataclasses import dataclass, field

import numpy as np

from graphdl.graph import Array, Executable, Program
from graphdl.training.batches import Batches
from graphdl.training.optimizers import RATE
from graphdl.training.schedules import Schedule, rates
from graphdl.training.step import ROWS

# The most steps, and row numbers, that one call of the back end is given. More would not stay in the cache.
_MOST_PER_CALL = 1 << 17


@dataclass
class Snapshot:
    """All that training changes, as it was before a step."""

    step: int = 0
    arrays: dict[str, Array] = field(default_factory=dict)


@dataclass
class Run:
    program: Program
    executable: Executable
    values: dict[str, Array]
    batches: Batches
    lr: float | Schedule
    epochs: int
    # The next step to take.
    step: int = 0

    def advance(self, count: int) -> tuple[Array, Array]:
        """Take up to `count` steps, and give the loss and the number of rows of each."""
        count = min(count, max(1, _MOST_PER_CALL // max(1, self.batches.size)))
        values, bounds = self.inputs(count)
        losses = self.executable.scan(values, bounds)["loss"]
        self.step += count
        return losses, np.diff(bounds)

    def inputs(self, count: int) -> tuple[dict[str, Array], Array]:
        """The values and bounds of a scan over the next steps."""
        rows, bounds = self.batches.take(self.step, self.step + count)
        rate = rates(self.lr, np.arange(self.step, self.step + count), self.batches.per_epoch, self.epochs)
        return self.values | {ROWS.attrs["name"]: rows, RATE.attrs["name"]: rate}, bounds

    def save(self, snapshot: Snapshot) -> Snapshot:
        """Fill a snapshot, in the memory that it has already."""
        for name in self.program.updates:
            if name in snapshot.arrays:
                snapshot.arrays[name][...] = self.values[name]
            else:
                snapshot.arrays[name] = self.values[name].copy()
        snapshot.step = self.step
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        for name in self.program.updates:
            self.values[name][...] = snapshot.arrays[name]
        self.step = snapshot.step
