"""The command line."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import NoReturn

from graphdl._util.notices import printed_by
from graphdl.cli import commands
from graphdl.cli.arguments import parse
from graphdl.cli.terminal import notify
from graphdl.errors import GraphdlError

_DONE, _ERROR, _INTERRUPTED = 0, 1, 130


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run a command, and exit with its status. Without `arguments`, use `sys.argv` and set up the process."""
    if arguments is None:
        _set_up_process()
    try:
        options = parse(arguments)
        with printed_by(lambda notice: notify(f"note: {notice}")):
            getattr(commands, options.command.replace("import", "import_"))(options)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except GraphdlError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory: {error}".removesuffix(": "))
    except BrokenPipeError:
        sys.exit(_ERROR)  # the reader, such as `head`, has seen enough
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    finally:
        _discard_unwritable_output()
    sys.exit(_DONE)


def _set_up_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Exit by an exception, so that a stopped run cleans up its folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Garbage collection during imports and at exit would take a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _fail(message: str) -> NoReturn:
    notify(f"error: {message}")
    sys.exit(_ERROR)


def _discard_unwritable_output() -> None:
    """Discard what a closed pipe or a full disk refused, which would otherwise raise again as Python exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
