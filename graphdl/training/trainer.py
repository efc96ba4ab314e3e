"""What training keeps from one fit to the next: compiled steps, the optimiser's memory and the count of epochs."""

from collections.abc import Callable, Hashable

import numpy as np

from graphdl.data import Dataset
from graphdl.graph import Array, Executable, aligned_zeros, bind, variables
from graphdl.ops.random import SEED, STEP
from graphdl.recent import derived
from graphdl.training.batches import Batches
from graphdl.training.checkpoints import Checkpoints
from graphdl.training.freezing import with_frozen
from graphdl.training.glimpse import Glimpse
from graphdl.training.history import History, Progress
from graphdl.training.instance import Instance
from graphdl.training.loop import Loop, Pace
from graphdl.training.optimizers import Adam, Optimizer
from graphdl.training.requirements import require_data, require_sizes
from graphdl.training.run import Run, Snapshot
from graphdl.training.settings import Settings, name_of
from graphdl.training.solvers import Search, Solver
from graphdl.training.step import CLIP, Step, all_rows, build_step


class Trainer:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._epochs = 0
        self._step_count = aligned_zeros((), "float64")
        self._memory_owner: Hashable = None
        self._memory: dict[str, Array] = {}
        self._steps: dict[Hashable, Step] = {}
        self._compiled: dict[Hashable, tuple[Executable, Pace]] = {}
        # Its memory is used again by each fit, which is several times quicker than asking for more.
        self._start = Snapshot()

    def restart(self) -> None:
        """Keep only the compiled steps."""
        self._epochs, self._memory_owner = 0, None
        self._step_count[...] = 0

    def fit(
        self,
        train: Dataset,
        validation: Dataset | None,
        settings: Settings,
        progress: Callable[[Progress], None] | None = None,
        train_scores: bool = False,
        checkpoints: Checkpoints | None = None,
    ) -> History:
        """Go on from the present parameters. With no optimiser named, it is Adam.

        If `checkpoints` holds one, it goes on from that.
        """
        optimizer = settings.optimizer or Adam()
        if isinstance(optimizer, Optimizer):
            scored = {} if validation is None else {"validation": validation}
            if train_scores or (settings.patience and validation is None):
                scored = {"train": train, **scored}
            history = self._take_steps(optimizer, train, scored, settings, progress, checkpoints)
        elif settings.epochs:
            search = Search(self._unfrozen_part(settings.freeze), train, validation, progress, train_scores)
            history = self._solve(optimizer, search, settings)
            if checkpoints:
                # A solver always starts again, so this only lets a later resume see what has changed.
                checkpoints.write({"iterations": np.array(search.iterations)}, is_last=True)
        else:
            history = History()
        history.optimizer = name_of(optimizer)
        return history

    def _unfrozen_part(self, patterns: tuple[str, ...]) -> Instance:
        """The instance as a solver should see it. The values are shared."""
        instance = self._instance
        if not patterns:
            return instance
        part = Instance(with_frozen(instance.graph, patterns), instance.backend, "float64", instance.seed)
        part.values = instance.values
        return part

    def _solve(self, solver: Solver, search: Search, settings: Settings) -> History:
        name, precision = name_of(solver), self._instance.precision
        if settings.stepwise_keys:
            search.notices.append(
                f"{name}() uses all rows until it is done, and ignores {', '.join(settings.stepwise_keys)}"
            )
        self._memory_owner = None
        self._instance.prepare_to_train("float64")
        try:
            return search.run(solver, name, self._epochs)
        finally:
            self._epochs += search.iterations
            self._instance.prepare_to_train(precision)

    def _take_steps(
        self,
        optimizer: Optimizer,
        train: Dataset,
        scored: dict[str, Dataset],
        settings: Settings,
        progress: Callable[[Progress], None] | None,
        checkpoints: Checkpoints | None,
    ) -> History:
        instance, resumed = self._instance, checkpoints.resumed if checkpoints else None
        if resumed:
            self._epochs = int(resumed["epochs before"])
        batches = Batches(train, settings, self._epochs, self._instance.backend)
        stored = {name: array.dtype.name for name, array in train.arrays.items()}
        key = (optimizer, settings.clip is None, instance.precision, settings.freeze, *stored.items())
        if key not in self._steps:
            self._steps[key] = self._new_step(key, optimizer, settings, train, stored)
        step = self._steps[key]
        if (key, batches.capacity) not in self._compiled:
            backend = instance.backend
            self._compiled[key, batches.capacity] = backend.compile(step.program, batches.capacity), Pace(backend.ranks)
        executable, pace = self._compiled[key, batches.capacity]

        values = instance.values | self._optimizer_memory(step, (optimizer, instance.precision, settings.freeze))
        values |= train.arrays | {all_rows(name): array for name, array in train.arrays.items()}
        values[STEP.attrs["name"]] = self._step_count
        values[SEED.attrs["name"]] = np.array(float(settings.seed))
        values[CLIP.attrs["name"]] = np.array(settings.clip or 0.0)
        if step.totals:
            values |= instance.compute(instance.evaluation(key, lambda: step.totals), train)

        run = Run(step.program, executable, values, batches, optimizer.lr, settings.epochs)
        loop = Loop(run, instance, settings, scored, progress, self._epochs, Glimpse(instance, train))
        if resumed:
            loop.resume(resumed)
        try:
            return loop.train(pace, self._start, checkpoints)
        finally:
            self._epochs += loop.epochs_begun

    def _new_step(
        self, key: Hashable, optimizer: Optimizer, settings: Settings, train: Dataset, stored: dict[str, str]
    ) -> Step:
        graph, precision, clipped = self._instance.graph, self._instance.precision, settings.clip is not None
        assert graph.loss is not None
        roots = [graph.loss, *graph.updates.values()]

        def build() -> Step:
            require_sizes(roots)
            require_data(variables(roots), train)
            return build_step(with_frozen(graph, settings.freeze), optimizer, clipped, precision, stored)

        return derived(build, roots, key)

    def _optimizer_memory(self, step: Step, owner: Hashable) -> dict[str, Array]:
        """It starts afresh when anything but the learning rate has changed."""
        if self._memory_owner != owner:
            self._memory_owner = owner
            types = {name: node.dtype for name, node in step.program.updates.items()}
            shapes = {node.attrs["name"]: bind(node.shape, {}) for node in step.memory}
            self._memory = {
                name: aligned_zeros(shape, types[name], skew=1 + at % 3)
                for at, (name, shape) in enumerate(shapes.items())
            }
            self._start = Snapshot()
        return self._memory
