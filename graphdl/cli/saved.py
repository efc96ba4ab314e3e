"""`graphdl predict` and `graphdl eval`: a saved model on new data."""

from argparse import Namespace
from pathlib import Path

from graphdl._util.notices import note
from graphdl.cli.terminal import say
from graphdl.data.readers.files import is_image
from graphdl.data.readers.image_folder import ImageFolder
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import N, Shape
from graphdl.graph.model import ModelGraph
from graphdl.model import Model, load
from graphdl.outputs import tables
from graphdl.outputs.images import takes_images
from graphdl.outputs.predictions import check_destination, check_one_table, require_values, with_files, write_outputs
from graphdl.outputs.printing import values_to_json
from graphdl.outputs.protected import ProtectedFiles
from graphdl.storage import is_saved_model


def predict(options: Namespace) -> None:
    model, file = _load(options), options.file
    graph = model.declarations
    source = data_source(options, graph, may_supply=True)
    paths = list(source.values()) if isinstance(source, dict) else [source]
    is_table = file.suffix.lower() != ".npz" and not takes_images(file) if file else not options.json
    shapes = _shapes(graph, options.output, wants_rows=is_table or bool(file and takes_images(file)))
    images = _image_files(paths)
    if file:
        check_destination(
            file, shapes, ProtectedFiles.of(options.saved, model.bound.file, [options.data, *paths]), images
        )
    elif is_table:
        check_one_table(shapes)

    outputs = model.predict(source, list(shapes))
    note(model.notices)
    # An image that is passed whole names no row.
    if any(len(outputs[name]) != len(images) for name, shape in shapes.items() if shape[:1] == (N,)):
        images = []
    labels = {name: model.labels[size] for name, size in graph.class_axes.items()}
    if file:
        write_outputs(file, outputs, shapes, labels, images)
    if options.json:
        say(values_to_json(with_files(outputs, shapes, images)))
    elif not file:
        tables.print_csv(tables.columns(with_files(outputs, shapes, images), labels))


def scores(options: Namespace) -> dict[str, float]:
    model = _load(options)
    graph = model.declarations
    if not (graph.loss or graph.metrics):
        raise GraphdlError(f"{options.saved} has no loss or metric", notes=["graphdl predict gives its outputs"])
    found = model.evaluate(data_source(options, graph, may_supply=False))
    note(model.notices)
    return found


def require_saved(path: Path) -> None:
    if not is_saved_model(path):
        notes = ["give a run folder or its model.safetensors, which `graphdl run` makes from a .dlm file"]
        if path.suffix == ".dlm" and (beside := path.with_suffix(".safetensors")).is_file():
            notes = [f"did you mean {beside}?"]
        raise GraphdlError(f"there is no saved model at {path}", notes=notes)


def _load(options: Namespace) -> Model:
    require_saved(options.saved)
    return load(options.saved, backend=options.backend, threads=options.threads)


def data_source(options: Namespace, graph: ModelGraph, may_supply: bool) -> Path | dict[str, Path]:
    """DATA, or the file of each input or inner value. DATA serves the inputs that have none of their own."""
    given = {name: Path(file) for name, file in options.input}
    known = [*graph.inputs, *(graph.values if may_supply else ())]
    for name in given:
        if name not in known:
            notes = did_you_mean(name, known) or [f"the inputs are {', '.join(graph.inputs) or 'none'}"]
            raise GraphdlError(f"the model has no input{' or value' * may_supply} named {name}", notes=notes)
    if options.data is None:
        return given
    return dict.fromkeys(graph.inputs, options.data) | given if given else Path(options.data)


def _shapes(graph: ModelGraph, asked: list[str], wants_rows: bool) -> dict[str, Shape]:
    require_values(graph, asked)
    shapes = {name: graph.values[name].shape for name in asked or graph.outputs}
    if not shapes:
        notes = [f"name a value with --output NAME: there are {', '.join(graph.values) or 'none'}"]
        raise GraphdlError("there is nothing to predict: the model declares no output", notes=notes)
    by_row = {name: shape for name, shape in shapes.items() if shape[:1] == (N,)}
    if asked or not (wants_rows and by_row):
        return shapes
    note(f"{name} has no rows, so it is left out: --output {name} gives it" for name in shapes if name not in by_row)
    return by_row


def _image_files(paths: list[Path]) -> list[Path]:
    """The file of each row, if the rows are images."""
    for path in paths:
        if path.is_dir():
            return list(ImageFolder.at(path, None).images)
    return [path for path in paths if is_image(path)][:1]
