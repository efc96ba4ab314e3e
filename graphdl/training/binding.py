"""A model file bound to its data: the encoding, and the instance that has the encoding's sizes."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphdl import data as datasets
from graphdl import storage
from graphdl.backends import Backend
from graphdl.data import Dataset, Encoding, Prepared
from graphdl.errors import GraphdlError, SizeNeededError
from graphdl.graph import size_names
from graphdl.graph.model import Header, ModelGraph
from graphdl.lang import ModelFile, checks
from graphdl.training.data_checks import check_data
from graphdl.training.donor import Donor
from graphdl.training.freezing import with_frozen
from graphdl.training.instance import Instance
from graphdl.training.optimizers import Sgd
from graphdl.training.prediction import Prediction
from graphdl.training.settings import Settings, read_settings
from graphdl.training.solvers import Exact, GradientDescent, Solver, is_linear_least_squares, reads_training


class Binding:
    """Until the first fit, the encoding is provisional, and other data may change it."""

    def __init__(
        self, file: ModelFile, backend: Backend, saved: storage.SavedModel | None = None, is_new: bool = True
    ) -> None:
        self.file = file
        # False for the text of a saved model or a resumed run, which `check` never refuses.
        self.is_new = is_new and saved is None
        self._checked: tuple[ModelGraph, list[checks.DataCheck]] | None = None
        self.header = file.header if saved is None else _without_paths(file.header)
        self.encoding = Encoding() if saved is None else saved.encoding
        self.is_fitted = saved is not None and saved.is_fitted
        # The version of the rules by which data is read until the first fit
        self.data_version = self.encoding.version
        # They hold the encoding and the instance, and so are forgotten when those change.
        self.predictions: dict[Hashable, Prediction] = {}
        self._backend = backend
        self._settings = read_settings(self.header.train)
        # The precision that was last asked for, which later fits keep.
        self._precision = self._settings.precision
        datasets.read_settings(self.header)
        self._instance: Instance | None = None
        with suppress(SizeNeededError):
            self._adopt(self.encoding)

    @property
    def instance(self) -> Instance:
        """Raises SizeNeededError if the file cannot be elaborated without data, and has seen none."""
        return self._instance or self._adopt(self.encoding)

    def check(self, sets: Mapping[str, Dataset] | None = None) -> None:
        """Refuse a mistake in new text, or in these sets of its data.

        It comes before any result, but not on loading: only `fit` knows whether a run is being resumed.
        """
        if not self.is_new or self._instance is None:
            return
        graph = self._instance.graph
        if self._checked is None or self._checked[0] is not graph:
            checks.check(graph)
            self._checked = graph, checks.data_checks(graph)
        if sets:
            for each in self._checked[1]:
                check_data(each, sets)

    def donor(self, keywords: Mapping[str, Any]) -> Donor | None:
        """The saved model to start from. The file's own `init` counts only until the first fit."""
        if "init" in keywords:
            return None if keywords["init"] is None else Donor(Path(keywords["init"]), None)
        if self.is_fitted or self._settings.init is None:
            return None
        span = self.header.train["init"].span
        return Donor((self.file.folder if span else Path()) / self._settings.init, span)

    def _load_init(self, instance: Instance) -> None:
        """A model that predicts before its first fit uses its `init` too, under what the user has set."""
        if donor := self.donor({}):
            written = {name: instance.values[name] for name in instance.written}
            donor.give(instance, self.encoding, self.file)
            instance.values |= written

    def prepare(
        self, data: object, inputs: Mapping[str, Any] | None = None, keywords: Mapping[str, Any] | None = None
    ) -> Prepared:
        """`keywords` are those of the fit that the data is for."""
        if isinstance(data, Dataset):
            return Prepared(data, None, None, self.encoding, [])
        if not isinstance(data, Prepared):
            source, known = data, self.encoding if self.is_fitted else None

            def read(targets: Collection[str] = (), answers: Collection[str] = ()) -> Prepared:
                given: dict[str, Any] = {"source": source, "inputs": inputs, "encoding": known, "answers": answers}
                return datasets.prepare(self.header, targets, self.file.folder, version=self.data_version, **given)

            # Reading needs the targets, and finding the targets may need the sizes.
            graph = self._instance.graph if self._instance else self.file.elaborate(read().encoding.sizes)
            data = read(graph.targets, graph.answers)
            donor = None if self.is_fitted else self.donor(keywords or {})
            if donor and (aligned := donor.aligned(data.encoding)) != data.encoding:
                known, notices = replace(aligned, sizes={}), data.notices
                data = read(graph.targets, graph.answers)
                data = replace(data, notices=list(dict.fromkeys([*notices, *data.notices])))
        if self.is_fitted and not data.encoding.agrees_with(self.encoding):
            message = "this data was prepared with other columns, labels or fill values than the model was fitted with"
            raise GraphdlError(message, notes=["prepare it again with this model"])
        self._adopt(self.encoding if self.is_fitted else data.encoding)
        return data

    def prepare_to_resume(self, data: object, keywords: Mapping[str, Any], version: int | None) -> Prepared:
        """As `prepare`, by the rules of the run that goes on. Data that was prepared by other rules is read again."""
        self.data_version, inputs = version or self.data_version, None
        if isinstance(data, Prepared) and data.read_from and version not in (None, data.encoding.version):
            data, inputs = data.read_from
        return self.prepare(data, inputs, keywords)

    def begin_fit(self, settings: Settings, precision: str | None) -> Settings:
        """Choose the optimiser, and give the instance its precision."""
        instance = self.instance
        settings = _with_optimizer(settings, with_frozen(instance.graph, settings.freeze))
        self._precision = precision or self._precision
        precision = self._precision or _usual_precision(instance.graph, settings)
        if precision != instance.precision:
            self.predictions = {}
        instance.prepare_to_train(precision)
        return settings

    def learn_sizes(self, data: object) -> None:
        """Take from the data the sizes that are still names. None is the file's own data, if it names any."""
        specs = self.header.inputs.values()
        classes = {spec.classes for spec in specs if isinstance(spec.classes, str)}
        if size_names(tuple(spec.shape for spec in specs)) | classes <= {"N", *self.encoding.sizes}:
            return
        if isinstance(data, Prepared | Dataset) or (data is None and "train" in self.header.data):
            self.prepare(data)
        elif data is not None:
            found, known = datasets.array_sizes(data, self.header, version=self.data_version), self.encoding
            self._adopt(Encoding(found.sizes | known.sizes, found.labels | known.labels, version=found.version))

    def _adopt(self, encoding: Encoding) -> Instance:
        """Take the encoding, and elaborate the file again if its sizes are new."""
        if self._instance is None:
            graph = self.file.elaborate(encoding.sizes)
            precision = self._precision or _usual_precision(graph, _with_optimizer(self._settings, graph))
            self._instance = Instance(graph, self._backend, precision, self._settings.seed)
            self._instance.load_starts = self._load_init
        elif encoding.sizes != self.encoding.sizes:
            self._instance = self._instance.resized(self.file.elaborate(encoding.sizes))
        if encoding != self.encoding:
            self.encoding, self.predictions = encoding, {}
        return self._instance


def restored(path: Path, overrides: dict[str, Any], backend: Backend) -> Binding:
    """A saved model, with its tensors in place."""
    saved = storage.read(path)
    for name in overrides:
        if not name.startswith(("train.", "data.")):
            raise GraphdlError(f"the const {name} of a saved model cannot be changed: its parameters depend on it")
    if "train.init" in overrides:
        raise GraphdlError("a saved model starts from its own parameters, so it takes no train.init")
    overrides = {**saved.overrides, "train.precision": saved.precision, **overrides}
    binding = Binding(ModelFile.from_sources(saved.sources, overrides), backend, saved)
    instance = binding.instance
    storage.check(path, saved, instance.graph)
    instance.values |= saved.tensors
    for name in instance.learned:
        instance.take_over(name, saved.tensors[name])
        instance.written.add(name)
    return binding


def is_trainable(graph: ModelGraph) -> bool:
    return graph.loss is not None and bool(graph.params)


def _with_optimizer(settings: Settings, graph: ModelGraph) -> Settings:
    if settings.optimizer is not None or graph.loss is None:
        return settings
    if settings.batch is None:
        if graph.updates or reads_training(graph.loss) or {"patience", "clip"} & {*settings.stepwise_keys}:
            return replace(settings, optimizer=Sgd())
        steps = settings.epochs if "epochs" in settings.stepwise_keys else GradientDescent.iterations
        return replace(settings, optimizer=GradientDescent(steps), stepwise_keys=())
    if not settings.stepwise_keys and is_linear_least_squares(graph):
        return replace(settings, optimizer=Exact())
    return settings


def _usual_precision(graph: ModelGraph, settings: Settings) -> str:
    return "float32" if is_trainable(graph) and not isinstance(settings.optimizer, Solver) else "float64"


def _without_paths(header: Header) -> Header:
    """A saved model reads only the data that it is given, and constants that its own text holds."""

    def is_path(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, Mapping) and any(map(is_path, value.values())))

    sources = ("train", "validation", "test")
    data = {key: s for key, s in header.data.items() if not (key in sources and is_path(s.value))}
    return replace(header, data=data, train={key: s for key, s in header.train.items() if key != "init"})
