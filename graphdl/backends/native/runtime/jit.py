"""Loading of machine code, which is compiled from LLVM text or read from the cache on disk."""

import hashlib
import json
import threading
from collections.abc import Callable
from functools import cache as memoised
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from graphdl._util import cache, memory
from graphdl.backends.native.codegen.machine_code import object_code, target_machine
from graphdl.backends.native.target import Target, host

_COMPILER_FOLDERS = ("backends/native", "graph", "ops", "transforms")


class LoadedCode(NamedTuple):
    """A module of machine code in this process."""

    engine: Any
    # What `load` cached beside the code.
    metadata: Any

    def address(self, name: str) -> int:
        return int(self.engine.get_function_address(name))


# Code is never unloaded: a worker thread may be inside it until the process ends.
_loaded: dict[str, LoadedCode] = {}
_lock = threading.RLock()


def load(description: str, target: Target, make: Callable[[], tuple[str, Any]]) -> LoadedCode:
    """Load a module, and compile it only if it is not cached.

    `make` gives its LLVM text, and metadata that JSON can hold. `description` must determine both.
    """
    key = hashlib.sha256(repr((description, target, compiler_digest())).encode()).hexdigest()
    with _lock:
        if key not in _loaded:
            entry = cache.read(key)
            if entry is None:
                with memory.gc_paused():
                    text, metadata = make()
                entry = json.dumps(metadata).encode() + b"\n" + machine_code(text, target)
                cache.write(key, entry)
            metadata, _, binary = entry.partition(b"\n")
            machine = target_machine(host().triple, host().cpu, host().features)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            engine.finalize_object()
            _loaded[key] = LoadedCode(engine, json.loads(metadata))
        return _loaded[key]


def machine_code(text: str, target: Target) -> bytes:
    return object_code(text, target.triple, target.cpu, target.features)


@memoised
def compiler_digest(package: Path = Path(__file__).parents[3]) -> str:
    """A hash of LLVM's version and of every source file that shapes generated code."""
    sources = sorted(path for folder in _COMPILER_FOLDERS for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join([repr(llvm.llvm_version_info).encode(), *map(Path.read_bytes, sources)])).hexdigest()
