"""Which rows each step takes."""

import numpy as np

from graphdl.backends import Backend
from graphdl.data import Dataset
from graphdl.graph import Array
from graphdl.training.settings import Settings


class Batches:
    """The steps of one fit, numbered from 0 across its epochs. With no rows, an epoch is one step."""

    def __init__(self, data: Dataset, settings: Settings, backend: Backend) -> None:
        self._backend = backend
        self.size = min(settings.batch or data.rows, data.rows)
        # The rows to compile for. Sets of about one size share their code, with under a quarter of it to spare.
        grain = 1 << max(5, self.size.bit_length() - 3)
        rounded = -(-self.size // grain) * grain
        self.capacity = min(settings.batch or rounded, rounded)
        self.per_epoch = -(-data.rows // self.size) if data.rows else 1
        self._rows = np.arange(data.rows, dtype=np.int64) if data.index is None else data.index
        self._seed = settings.seed if settings.shuffle and self.per_epoch > 1 else None
        # The epoch that the last call ended in, which the next one is likely to go on with.
        self._latest = (-1, self._rows)

    def take(self, start: int, stop: int, epochs_before: int) -> tuple[Array, Array]:
        """The row numbers of these steps one after another, and the bounds of each step among them."""
        count = len(self._rows)
        first, last = start // self.per_epoch, (stop - 1) // self.per_epoch
        epochs, within = np.divmod(np.arange(start, stop + 1), self.per_epoch)
        bounds = (epochs - first) * count + within * self.size
        if first == last == self._latest[0]:
            order = self._latest[1]
        else:
            orders = np.empty((last - first + 1, count), np.int64)
            for epoch, rows in enumerate(orders, first):
                if epoch == self._latest[0] or self._seed is None:
                    rows[:] = self._latest[1]
                else:
                    self._backend.shuffle(self._rows, rows, self._seed, epochs_before + epoch)
            self._latest = (last, orders[-1])
            order = orders.reshape(-1)
        return order[bounds[0] : bounds[-1]], bounds - bounds[0]
