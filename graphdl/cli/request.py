"""The model and the data that a command was given."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphdl._util.notices import note
from graphdl.data import Dataset
from graphdl.data.readers.files import absence_notes, is_image
from graphdl.data.settings import read_settings
from graphdl.data.sources import SourceReader
from graphdl.errors import GraphdlError, SizeNeededError
from graphdl.graph import size_names
from graphdl.graph.model import Header, ModelGraph
from graphdl.lang import parse_value
from graphdl.model import Model, load
from graphdl.outputs.sources import SETS, paths_in
from graphdl.storage import is_saved_model


@dataclass(frozen=True)
class Request:
    path: Path
    overrides: dict[str, Any]
    data: Path | None
    inputs: dict[str, Path]

    @staticmethod
    def of(options: Namespace) -> "Request":
        overrides = {name: parse_value(text) for name, text in options.set}
        return Request(options.model, overrides, options.data, {name: Path(file) for name, file in options.input})

    @property
    def given_files(self) -> list[Path]:
        return [*filter(None, [self.data, *self.inputs.values()])]

    @property
    def is_saved_without_data(self) -> bool:
        """A saved model never opens the paths that it names."""
        return not (self.data or self.inputs) and is_saved_model(self.path)

    def nothing_to_give(self, graph: ModelGraph) -> GraphdlError:
        notes = ["mark a value to print, as in `output y = 2 + 3`, or give a `loss` to train"]
        if graph.values:
            notes.append(f"to see a value without changing the file, run it with --output {list(graph.values)[-1]}")
        return GraphdlError(f"{self.path} has no output, loss or metric", notes=notes)

    def sized_model(self) -> Model:
        """The model, with the sizes of its data if that is there. Data that is there must be right."""
        model = load(self.path, consts=self.overrides, backend="numpy")
        if self.is_saved_without_data:
            return model
        prepared = None
        try:
            prepared = model.prepare(self.data, inputs=self.inputs)
        except GraphdlError as failure:
            if self.data or self.inputs:
                raise
            try:
                header = model.declarations.header
            except SizeNeededError as waiting:
                # At the same place, it is one fault in the model, met with and without the data.
                if waiting.span != failure.span:
                    failure.notes.append(f"the model cannot be checked without its data: {waiting.message}")
                raise failure from None
            absent = [file for file in self.data_files(header) if not file.exists()]
            if absent:
                model = self._with_present_data(model, header)
                note([f"there is no file {absent[0]}, so the data is not checked in full", *absence_notes(absent[0])])
            elif "train" in header.data:
                raise
        model.bound.check(prepared.sets if prepared else None)
        return model

    def training_set(self, model: Model) -> Dataset | None:
        """The training set of a `sized_model`, if it is there."""
        header = model.declarations.header
        is_named = "train" in header.data and not self.is_saved_without_data
        is_there = self.data or self.inputs or (is_named and all(file.exists() for file in self.data_files(header)))
        return model.prepare(self.data, inputs=self.inputs).train if is_there else None

    def _with_present_data(self, model: Model, header: Header) -> Model:
        """Sets that are whole are prepared if the training set is. Of the others, each file that is there is read."""
        partial = [
            key for key in SETS if key in header.data and not self._is_there(header.data[key].value, header, key)
        ]
        is_trainable = "train" in header.data and "train" not in partial
        if is_trainable:
            model = load(self.path, consts=self.overrides | {f"data.{key}": 0 for key in partial}, backend="numpy")
            model.prepare()
        for key in partial if is_trainable else [key for key in SETS if key in header.data]:
            self._read_present(header, key)
        return model

    def _read_present(self, header: Header, key: str) -> None:
        setting = header.data[key]
        opener = SourceReader(header, read_settings(header), None, self._folder(header, key), setting.span)
        for name, spec in header.inputs.items():
            is_map = isinstance(setting.value, Mapping)
            source = setting.value.get(name) if is_map else setting.value
            files = list(self._files(source, header, key))
            # Held-out images are resized to sizes that only the training set gives.
            is_unsized = key != "train" and set(size_names(spec.shape)) - {"N"}
            if is_unsized and any(file.is_dir() or is_image(file) for file in files):
                continue
            if files and spec.has_rows and self._is_there(source, header, key):
                opener.open({name: source} if is_map else source, [name])

    def data_files(self, header: Header) -> Iterator[Path]:
        yield from self.given_files
        for key in SETS:
            if key in header.data:
                yield from self._files(header.data[key].value, header, key)

    def _is_there(self, value: Any, header: Header, key: str) -> bool:
        return all(file.exists() for file in self._files(value, header, key))

    def _folder(self, header: Header, key: str) -> Path:
        """A setting with no place in the file came from the command line."""
        return self.path.parent if header.data[key].span else Path()

    def _files(self, value: Any, header: Header, key: str) -> Iterator[Path]:
        return (self._folder(header, key) / name for name in paths_in(value))
