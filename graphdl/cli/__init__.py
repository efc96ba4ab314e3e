"""The command line."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from typing import NoReturn

from graphdl.cli import commands
from graphdl.cli.arguments import parse
from graphdl.cli.terminal import notify
from graphdl.errors import GraphdlError, GraphdlWarning

_DONE = 0
_FAULT = 1
_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run a command, and exit with its status. Without `arguments`, the process is taken to be ours alone."""
    if arguments is None:
        _set_up_process()
    try:
        options = parse(arguments)
        # The commands print the notes themselves.
        with warnings.catch_warnings(action="ignore", category=GraphdlWarning):
            getattr(commands, options.command)(options)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except GraphdlError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory: {error}".removesuffix(": "))
    except BrokenPipeError:
        sys.exit(_FAULT)  # the reader, such as `head`, has seen enough
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    finally:
        _drop_unwritable_text()
    sys.exit(_DONE)


def _set_up_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Leave by an exception, so that a run that is stopped gives its folder back.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Searching freshly imported modules for garbage, as they load and again at exit, is a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _fail(message: str) -> NoReturn:
    notify(f"error: {message}")
    sys.exit(_FAULT)


def _drop_unwritable_text() -> None:
    """What a closed pipe or a full disk refused would otherwise fail again, noisily, as Python exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
