"""`graphdl graph`."""

import sys
from argparse import Namespace

from graphdl.cli.request import Request
from graphdl.cli.terminal import native_warnings_dropped
from graphdl.errors import GraphdlError
from graphdl.outputs.protected import ProtectedFiles, replacing
from graphdl.views.diagram import render


def draw(options: Namespace) -> None:
    request = Request.of(options)
    model = request.sized_model()
    if options.file:
        ProtectedFiles.of(request.path, model.bound.file, request.given_files).check([options.file])
    data = request.training_set(model) if options.values else None
    if options.values and request.is_saved_without_data and model.declarations.inputs:
        raise GraphdlError("--values needs a row of data, and a saved model holds none", notes=["add --data FILE"])
    digraph = model.diagram(data, expand=options.expand, backward=options.backward, values=options.values)
    if options.file:
        with native_warnings_dropped():
            drawing = render(digraph, options.file.suffix.lower()[1:])
        with replacing(options.file) as stream:
            stream.write(drawing)
    elif sys.stdout:
        # DOT is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(render(digraph, "dot"))
        sys.stdout.flush()
