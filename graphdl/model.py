"""The Python API."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graphdl._util.memory import reports_out_of_memory
from graphdl._util.notices import Info, warn
from graphdl.backends import get_backend
from graphdl.backends.native.runtime.profile import Profile
from graphdl.data import Dataset, Prepared, encode
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.graph.model import ModelGraph
from graphdl.inference.evaluation import Evaluation
from graphdl.inference.evaluator import Evaluator
from graphdl.inference.prediction import Prediction
from graphdl.lang import ModelFile
from graphdl.lang.elaborate.literals import from_python
from graphdl.outputs.paths import as_path
from graphdl.state.variables import Variables
from graphdl.training import BoundModel, History, Progress
from graphdl.training.checkpoints import data_version_in, held, latest
from graphdl.training.fitting import fit
from graphdl.training.history import printer

_PICKLED_NAME = "model.safetensors"


@reports_out_of_memory
def load(
    path: str | Path,
    *,
    consts: Mapping[str, Any] | None = None,
    backend: str = "native",
    threads: int | None = None,
    precision: str | None = None,
    profile: Profile | None = None,
) -> "Model":
    """A model from a `.dlm` file, a saved model or a run folder.

    `consts` overrides consts by name, and settings by keys such as "train.epochs". No data is read yet.
    A `profile` collects the time of each native kernel.
    """
    return Model(BoundModel.load(as_path(path), _overrides(consts, precision), get_backend(backend, threads, profile)))


@reports_out_of_memory
def loads(
    text: str,
    *,
    consts: Mapping[str, Any] | None = None,
    backend: str = "native",
    threads: int | None = None,
    precision: str | None = None,
) -> "Model":
    """A model from its text. Its paths are relative to the working folder."""
    if not isinstance(text, str):
        raise GraphdlError(f"loads takes a model's text, not a {type(text).__name__}", notes=["load takes a path"])
    return Model(BoundModel.of(ModelFile.from_text(text, _overrides(consts, precision)), get_backend(backend, threads)))


def _unpickled(saved: bytes, backend: str, threads: int | None) -> "Model":
    """Pickles name this function, so it must stay as it is."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, _PICKLED_NAME)).write_bytes(saved)
        return load(path, backend=backend, threads=threads)


def _overrides(consts: Mapping[str, Any] | None, precision: str | None) -> dict[str, Any]:
    if not isinstance(consts, Mapping | None):
        raise GraphdlError('consts must be a dict, such as {"hidden": 64}')
    given = {**(consts or {}), **({} if precision is None else {"train.precision": precision})}
    return {str(name): from_python(value) for name, value in given.items()}


def names_in(outputs: object) -> tuple[str, ...]:
    return tuple(map(str, outputs if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]))


class Model:
    """A model with its parameters.

    Wherever a method takes `data`, it may be arrays by input name, a DataFrame, a path, what `prepare` returned, one of
    the sets in that, or nothing: then it is the training set that the file's `data` block names.
    """

    def __init__(self, bound: BoundModel) -> None:
        # For graphdl's own commands, views and exporters. It is no part of the API.
        self.bound = bound
        self._lock = threading.RLock()
        # What was filled, dropped or otherwise worth knowing in the data that was last read.
        self.notices: list[str] = []
        # The warnings so far about the file's own data, which many calls read again.
        self._warned: set[str] = set()

    @property
    def declarations(self) -> ModelGraph:
        """The elaborated file. Sizes such as `F` are names until data has been seen (see `prepare`)."""
        return self.bound.graph

    @property
    def trainable(self) -> bool:
        """Whether it has a loss and parameters."""
        return self.declarations.is_trainable

    @property
    def params(self) -> MutableMapping[str, Array]:
        """The parameters by name, to read and write."""
        return Variables("parameter", lambda: self._sized().graph.params, self.bound.state, self.bound.initialise)

    @property
    def state(self) -> MutableMapping[str, Array]:
        """The `state` variables by name, to read and write."""
        return Variables("state", lambda: self._sized().graph.state, self.bound.state, self.bound.initialise)

    @property
    def labels(self) -> dict[str, list[Any]]:
        """The labels of each class size, such as `C`, in the order of their indices."""
        return {size: list(labels) for size, labels in self.bound.encoding.labels.items()}

    @property
    def columns(self) -> dict[str, list[str]]:
        """For each input from a table, a name for each number that it takes from a row, such as `island=Dream`."""
        return {name: self.bound.encoding.names(name) for name in self.bound.encoding.features}

    @property
    def graph(self) -> Any:
        """A networkx DAG, whose nodes carry `op`, `shape`, `span` and `scope`."""
        from graphdl.graph.dag import to_networkx

        return to_networkx(self.declarations.roots)

    @reports_out_of_memory
    def prepare(self, data: object = None, *, inputs: Mapping[str, str | Path] | None = None) -> Prepared:
        """Read, split and encode the data, and take the sizes from it. It works for a model with no data too.

        `data` stands in for `data.train`, and `inputs` gives a file for single inputs.
        """
        with self._lock:
            prepared = self.bound.prepare(data, inputs)
        self._note(prepared.notices, inputs or data)
        return prepared

    @reports_out_of_memory
    def fit(
        self,
        data: object = None,
        *,
        progress: Callable[[Progress], None] | None = None,
        verbose: bool = False,
        train_scores: bool = False,
        checkpoint: str | Path | None = None,
        resume: bool = False,
        **settings: Any,
    ) -> History:
        """Train, going on from the present parameters. Every `train` key is a keyword.

        The first fit also fixes the statistics and labels, which is all it does to a model that is not `trainable`.
        `train_scores` adds the whole training set's scores after each epoch to the history.
        `checkpoint` is a folder to keep checkpoints in, and `resume` goes on from the one that is there.
        """
        if not (progress is None or callable(progress)):
            raise GraphdlError("progress must be a function", notes=["verbose=True prints the progress"])
        report = progress or (printer() if verbose else None)
        folder = None if checkpoint is None else as_path(checkpoint)
        if resume and folder is None:
            raise GraphdlError("resume needs the folder to go on from", notes=['give checkpoint="FOLDER" too'])
        with self._lock, ExitStack() as stack:
            chosen = self.bound.settings(settings)  # a mistake in them is found before a folder is made
            if folder:
                stack.enter_context(held(folder))
            if folder and not resume and latest(folder):
                raise GraphdlError(f"{folder} already holds a run", notes=["resume=True goes on from it"])
            prepared = self.bound.prepare_to_resume(data, chosen, data_version_in(folder) if folder else None)
            self._note(prepared.notices, data)
            history = fit(self.bound, prepared, chosen, report, train_scores, folder)
        for notice in prepared.notices if verbose else ():
            if isinstance(notice, Info):
                print(f"note: {notice}", file=sys.stderr)
        warn(history.notices)
        return history

    @reports_out_of_memory
    def predict(self, data: object = None, outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """The outputs, or the top-level values that `outputs` names. Classes are given as labels.

        Arrays may be given for inner values too, and then what comes before those is not computed.
        """
        asked = None if outputs is None else names_in(outputs)
        keys = tuple(data) if type(data) is dict or isinstance(data, Mapping) else ()
        prediction = self.bound.predictions.get((asked, keys)) or self._prediction(data, asked, keys)
        if results := prediction.again(data):
            self.notices = []
            return results
        if data is not None and not isinstance(data, (Prepared, Dataset)):
            dataset, notices = prediction.read(data)
            self._note(notices, data)
            return prediction(dataset)
        # Reading the file's own data may change the encoding, and with it the prediction.
        dataset = self.prepare(data).train if prediction.needed or data is not None else Dataset({}, 0)
        return self._prediction(dataset, asked, keys)(dataset)

    @reports_out_of_memory
    def evaluate(self, data: object = None) -> dict[str, float]:
        """The loss and the metrics on the whole set, such as `model.evaluate(prepared.test)`. Empty if it has none."""
        return {name: float(score) for name, score in self._compute(Evaluator.scores, data).items()}

    @reports_out_of_memory
    def gradients(self, data: object = None) -> tuple[float, dict[str, Array]]:
        """The loss on the whole set with `training` false, and its gradient by each parameter."""
        found = self._compute(Evaluator.gradients, data)
        loss = float(found.pop("@loss"))
        return loss, {name: gradient.astype(self.bound.state.precision) for name, gradient in found.items()}

    @reports_out_of_memory
    def save(self, path: str | Path) -> None:
        """Write one file that `load` can use with nothing else."""
        with self._lock:
            self._checked().save(as_path(path))

    @reports_out_of_memory
    def diagram(
        self, data: object = None, *, expand: bool = False, backward: bool = False, values: bool = False
    ) -> Any:
        """A `graphviz.Digraph`.

        `expand` opens the blocks, `backward` adds the gradient graph, and `values` writes the values and gradients for
        the first row of the data on a small graph.
        """
        from graphdl.views.diagram import diagram
        from graphdl.views.sample import sample

        is_read = data is not None or (values and self.declarations.inputs)
        train = self.prepare(data).train if is_read else None
        return diagram(self.declarations, expand, backward, partial(sample, self.bound, train, 1) if values else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds what `save` writes."""
        with TemporaryDirectory() as folder:
            self.save(path := Path(folder, _PICKLED_NAME))
            backend = self.bound.state.backend
            return _unpickled, (path.read_bytes(), backend.name, backend.threads)

    def _repr_svg_(self) -> str | None:
        """A notebook shows a model that is too large to draw as plain text."""
        from graphdl.views.diagram import render

        with suppress(GraphdlError):
            return render(self.diagram(), "svg").decode()
        return None

    def _note(self, notices: list[str], data: object) -> None:
        """Keep the notices from reading `data`, and warn of those that the caller has not had."""
        self.notices = notices
        if not notices or isinstance(data, Prepared):
            return
        if data is None:
            warn([notice for notice in notices if notice not in self._warned])
            self._warned.update(notices)
        else:
            warn(notices)

    def _sized(self, data: object = None) -> BoundModel:
        with self._lock:
            self.bound.learn_sizes(data)
            return self.bound

    def _checked(self, data: object = None) -> BoundModel:
        self._sized(data).check()
        return self.bound

    def _prediction(self, data: object, asked: tuple[str, ...] | None, keys: tuple[str, ...]) -> Prediction:
        with self._lock:
            bound = self._checked(data)
            if (asked, keys) not in bound.predictions:
                bound.predictions[asked, keys] = Prediction(bound.evaluator, bound.encoding, asked, keys)
            return bound.predictions[asked, keys]

    def _compute(self, choose: Callable[[Evaluator], Evaluation], data: object) -> dict[str, Array]:
        bound = self.bound
        if data is None or isinstance(data, Prepared | Dataset):
            dataset = self.prepare(data).train
        else:
            evaluator = self._sized(data).evaluator
            evaluation = choose(evaluator)
            needed = [*evaluation.inputs, *evaluator.row_counter(evaluation, data if isinstance(data, Mapping) else ())]
            dataset, notices = encode(
                data, bound.header, bound.encoding, needed, keep_rows=False, answers=bound.graph.ground_truth
            )
            self._note(notices, data)
        bound.check({"given": dataset})
        return bound.evaluator.compute(choose(bound.evaluator), dataset)
