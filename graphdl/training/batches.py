"""Which rows each step takes."""

from dataclasses import replace

import numpy as np

from graphdl.backends import Backend
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.inference.evaluator import Evaluator
from graphdl.training.settings import Settings


def for_steps(evaluator: Evaluator, train: Dataset, settings: Settings) -> tuple[Evaluator, Dataset, Settings]:
    """What steps are taken on. A series is one batch, unless `batch` is given and can be a number of its terms."""
    if not train.is_series:
        return evaluator, train, settings
    if "batch" not in settings.given or (settings.batch or train.rows) >= train.rows:
        return *evaluator.for_loss(train), replace(settings, batch=None)
    if found := evaluator.by_terms(train):
        return *found, settings
    written = evaluator.graph.header.train.get("batch")
    message = f"the loss reads rows by their position, so it cannot be cut into batches of {settings.batch:,}"
    span = written.span if written and written.value == settings.batch else None
    raise GraphdlError(message, span, ["leave `batch` out, and each step takes all the rows"])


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
        self._rows = data.row_numbers()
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
