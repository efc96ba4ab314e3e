"""What each command does with its options. Each imports what it needs when it runs, to keep start-up short."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from graphdl._util.notices import note, printed_by
from graphdl.cli.terminal import notify, say

if TYPE_CHECKING:
    from graphdl.backends import Backend


def run(options: Namespace) -> None:
    from graphdl.cluster import on_all_ranks

    with on_all_ranks(lambda: _backend(options), vars(options) | {"threads": None}) as backend:
        from graphdl.cli.progress import TerminalMonitor
        from graphdl.lang import parse_value
        from graphdl.model import Model
        from graphdl.runs.runner import RunRequest, run_model
        from graphdl.training import BoundModel

        overrides = {name: parse_value(text) for name, text in options.set}
        model = Model(BoundModel.load(options.model, overrides, backend))
        inputs = {name: Path(file) for name, file in options.input}
        request = RunRequest(
            options.model,
            options.data,
            inputs,
            tuple(options.output),
            options.file,
            options.out,
            options.resume,
            TerminalMonitor(),
        )
        result = run_model(model, request)
    say(result.to_json() if options.json else str(result))


def _backend(options: Namespace) -> "Backend":
    from graphdl.backends import get_backend
    from graphdl.backends.native.runtime.profile import Profile

    return get_backend(options.backend, options.threads, Profile() if options.profile else None)


def sweep(options: Namespace) -> None:
    from graphdl.cli.sweep import sweep

    sweep(options)


def predict(options: Namespace) -> None:
    from graphdl.cli import saved

    saved.predict(options)


def eval(options: Namespace) -> None:
    from graphdl.cli import saved
    from graphdl.outputs.printing import scores_to_text, values_to_json

    scores = saved.scores(options)
    say(values_to_json(scores) if options.json else scores_to_text(scores))


def check(options: Namespace) -> None:
    from graphdl.cli.check import check_model
    from graphdl.cli.request import Request

    check_model(Request.of(options), options.gradients)


def graph(options: Namespace) -> None:
    from graphdl.cli.draw import draw

    draw(options)


def fmt(options: Namespace) -> None:
    from graphdl.cli.fmt import format_files

    format_files(options.files, options.check)


def lsp(options: Namespace) -> None:
    from graphdl._util.extras import requires_extra

    with requires_extra("lsp"):
        from graphdl.lang.tooling.language_server import server

    server.start_io()


def export(options: Namespace) -> None:
    from graphdl._util.wording import listed
    from graphdl.cli.saved import require_saved
    from graphdl.interop import to_onnx
    from graphdl.model import load
    from graphdl.outputs.protected import ProtectedFiles, replacing

    require_saved(options.saved)
    model = load(options.saved)
    ProtectedFiles.of(options.saved, model.bound.file).check([options.file])
    exported = to_onnx(model, options.output or None)
    with replacing(options.file) as stream:
        stream.write(exported.SerializeToString())
    given, results = (listed(each.name for each in ends) for ends in (exported.graph.input, exported.graph.output))
    say(f"wrote {options.file}, which gives {results}" + f" from {given}" * bool(given))


def import_(options: Namespace) -> None:
    from graphdl.interop import from_onnx

    note(from_onnx(options.onnx, options.file, options.until).notices)


def report(options: Namespace) -> None:
    from graphdl.cli.report import write_report

    write_report(options)


def examples(options: Namespace) -> None:
    from graphdl.examples import copy_examples

    with printed_by(notify):
        for file in copy_examples(options.folder):
            say(str(file))
    notify(f"try: graphdl run {options.folder / 'penguins.dlm'}")
