"""The Python API."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from graphdl import storage
from graphdl.backends import Backend
from graphdl.data import Dataset, Encoding, Prepared, encode
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.graph.model import ModelGraph
from graphdl.lang import ModelFile
from graphdl.lang.literals import from_python
from graphdl.memory import guarded
from graphdl.native.profile import Profile
from graphdl.notices import Info, warn
from graphdl.training import (
    Binding,
    Evaluation,
    History,
    Instance,
    Prediction,
    Progress,
    Variables,
    is_trainable,
    printer,
    read_settings,
)
from graphdl.training.binding import restored
from graphdl.training.checkpoints import data_version_in, held, latest
from graphdl.training.fitting import Fitter

if TYPE_CHECKING:
    from graphdl.views.sample import Sample

_PICKLED_NAME = "model.safetensors"


@guarded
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
    return load_on(Backend(backend, threads, profile), _path(path), _overrides(consts, precision))


def load_on(backend: Backend, path: Path, overrides: dict[str, Any]) -> "Model":
    if storage.is_saved_model(path):
        return Model(restored(path, overrides, backend))
    return Model(Binding(ModelFile.from_path(path, overrides), backend))


@guarded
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
    return Model(Binding(ModelFile.from_text(text, _overrides(consts, precision)), Backend(backend, threads)))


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


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise GraphdlError(f"expected a path, but got {path!r}")
    return Path(path)


def _names(outputs: object) -> tuple[str, ...]:
    return tuple(map(str, outputs if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]))


class Model:
    """A model with its parameters.

    Wherever a method takes `data`, it may be arrays by input name, a DataFrame, a path, what `prepare` returned, one of
    the sets in that, or nothing: then it is the training set that the file's `data` block names.
    """

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._fitter = Fitter(binding)
        self._lock = threading.RLock()
        # What was filled, dropped or otherwise worth knowing in the data that was last read.
        self.notices: list[str] = []
        # The warnings so far about the file's own data, which many calls read again.
        self._warned: set[str] = set()

    @property
    def declarations(self) -> ModelGraph:
        """The elaborated file. Sizes such as `F` are names until data has been seen (see `prepare`)."""
        return self._binding.instance.graph

    @property
    def trainable(self) -> bool:
        """Whether it has a loss and parameters."""
        return is_trainable(self.declarations)

    @property
    def params(self) -> MutableMapping[str, Array]:
        """The parameters by name, to read and write."""
        return Variables(self._sized, "parameter")

    @property
    def state(self) -> MutableMapping[str, Array]:
        """The `state` variables by name, to read and write."""
        return Variables(self._sized, "state")

    @property
    def labels(self) -> dict[str, list[Any]]:
        """The labels of each class size, such as `C`, in the order of their indices."""
        return {size: list(labels) for size, labels in self._binding.encoding.labels.items()}

    @property
    def columns(self) -> dict[str, list[str]]:
        """For each input from a table, a name for each number that it takes from a row, such as `island=Dream`."""
        return {name: self._binding.encoding.names(name) for name in self._binding.encoding.features}

    @property
    def graph(self) -> Any:
        """A networkx DAG, whose nodes carry `op`, `shape`, `span` and `scope`."""
        from graphdl.graph.dag import to_networkx

        return to_networkx(self.declarations.roots)

    @guarded
    def prepare(self, data: object = None, *, inputs: Mapping[str, str | Path] | None = None) -> Prepared:
        """Read, split and encode the data, and take the sizes from it. It works for a model with no data too.

        `data` stands in for `data.train`, and `inputs` gives a file for single inputs.
        """
        with self._lock:
            prepared = self._binding.prepare(data, inputs)
        self._note(prepared.notices, inputs or data)
        return prepared

    @guarded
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
        read_settings(self._binding.header.train, settings)  # a mistake in them is found before the data is read
        report = progress or (printer() if verbose else None)
        folder = None if checkpoint is None else _path(checkpoint)
        if resume and folder is None:
            raise GraphdlError("resume needs the folder to go on from", notes=['give checkpoint="FOLDER" too'])
        with self._lock, held(folder) if folder else nullcontext():
            if folder and not resume and latest(folder):
                raise GraphdlError(f"{folder} already holds a run", notes=["resume=True goes on from it"])
            prepared = self._binding.prepare_to_resume(data, settings, data_version_in(folder) if folder else None)
            self._note(prepared.notices, data)
            history = self._fitter.fit(prepared, settings, report, train_scores, folder)
        for notice in prepared.notices if verbose else ():
            if isinstance(notice, Info):
                print(f"note: {notice}", file=sys.stderr)
        warn(history.notices)
        return history

    @guarded
    def predict(self, data: object = None, outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """The outputs, or the top-level values that `outputs` names. Classes are given as labels.

        Arrays may be given for inner values too, and then what comes before those is not computed.
        """
        asked = None if outputs is None else _names(outputs)
        keys = tuple(data) if type(data) is dict or isinstance(data, Mapping) else ()
        prediction = self._binding.predictions.get((asked, keys)) or self._prediction(data, asked, keys)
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

    @guarded
    def evaluate(self, data: object = None) -> dict[str, float]:
        """The loss and the metrics on the whole set, such as `model.evaluate(prepared.test)`. Empty if it has none."""
        return {name: float(score) for name, score in self._compute(Instance.scores, data).items()}

    @guarded
    def gradients(self, data: object = None) -> tuple[float, dict[str, Array]]:
        """The loss on the whole set with `training` false, and its gradient by each parameter."""
        slopes = self._compute(Instance.slopes, data)
        loss = float(slopes.pop("@loss"))
        return loss, {name: slope.astype(self._binding.instance.precision) for name, slope in slopes.items()}

    @guarded
    def save(self, path: str | Path) -> None:
        """Write one file that `load` can use with nothing else."""
        with self._lock:
            binding, instance = self._binding, self._checked()
            instance.initialise()
            saved = storage.SavedModel(
                binding.file.sources,
                binding.file.overrides,
                binding.encoding,
                binding.is_fitted,
                instance.precision,
                {name: value for name, value in instance.values.items() if not name.startswith("@")},
            )
            storage.write(_path(path), saved)

    @guarded
    def diagram(
        self, data: object = None, *, expand: bool = False, backward: bool = False, values: bool = False
    ) -> Any:
        """A `graphviz.Digraph`.

        `expand` opens the blocks, `backward` adds the gradient graph, and `values` writes the values and gradients for
        the first row of the data on a small graph.
        """
        from graphdl.views.diagram import diagram

        is_read = data is not None or (values and self.declarations.inputs)
        train = self.prepare(data).train if is_read else None
        return diagram(self.declarations, expand, backward, partial(sample_of, self, train, 1) if values else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds what `save` writes."""
        with TemporaryDirectory() as folder:
            self.save(path := Path(folder, _PICKLED_NAME))
            backend = self._binding.instance.backend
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

    def _sized(self, data: object = None) -> Instance:
        with self._lock:
            self._binding.learn_sizes(data)
            return self._binding.instance

    def _checked(self, data: object = None) -> Instance:
        instance = self._sized(data)
        self._binding.check()
        return instance

    def _prediction(self, data: object, asked: tuple[str, ...] | None, keys: tuple[str, ...]) -> Prediction:
        with self._lock:
            instance, binding = self._checked(data), self._binding
            if (asked, keys) not in binding.predictions:
                binding.predictions[asked, keys] = Prediction(instance, binding.encoding, asked, keys)
            return binding.predictions[asked, keys]

    def _compute(self, choose: Callable[[Instance], Evaluation], data: object) -> dict[str, Array]:
        if data is None or isinstance(data, Prepared | Dataset):
            dataset = self.prepare(data).train
        else:
            instance, binding = self._sized(data), self._binding
            evaluation = choose(instance)
            needed = [*evaluation.inputs, *instance.row_counter(evaluation, data if isinstance(data, Mapping) else ())]
            dataset, notices = encode(
                data, binding.header, binding.encoding, needed, keep_rows=False, answers=instance.graph.answers
            )
            self._note(notices, data)
        self._binding.check({"given": dataset})
        instance = self._binding.instance
        return instance.compute(choose(instance), dataset)


# For graphdl's own views and exporters. They are no part of the API.


@guarded
def sample_of(model: Model, data: Dataset | None, rows: int) -> "Sample":
    """Every variable's value at the first rows of a prepared set, or at random inputs."""
    from graphdl.views.sample import sample

    with model._lock:
        return sample(model._binding, data, rows)


def file_of(model: Model) -> ModelFile:
    """The model's text and overrides."""
    return model._binding.file


def read_data_as(model: Model, run: Path) -> None:
    """Make a model that is about to resume the run in a folder read data by that run's rules."""
    model._binding.data_version = data_version_in(run) or model._binding.data_version


def parts_of(model: Model) -> tuple[Instance, Encoding]:
    """The graph with its values, and how the data is read."""
    return model._checked(), model._binding.encoding


def check(model: Model, prepared: Prepared | None = None) -> None:
    """Raise now what the first use of the model, or of this data, would."""
    model._binding.check(prepared.sets if prepared else None)
