"""Compilation of LLVM text to an object file. It imports nothing of graphdl, to start quickly as a script."""

import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm

# Python handles no signal while LLVM runs. This many characters take it about 0.4 s, and starting a process 0.05 s.
_MOST_CHARACTERS_IN_PROCESS = 1_000_000
# It separates the code from whatever an installation prints as Python starts.
_START = b"\0object code\0"


def object_code(text: str, triple: str, cpu: str, features: str) -> bytes:
    """Compile a module. A large one is compiled in a child process, which Ctrl-C can kill."""
    if len(text) > _MOST_CHARACTERS_IN_PROCESS and sys.executable and not getattr(sys, "frozen", False):
        command = [sys.executable, "-P", __file__, triple, cpu, features]
        # If the child fails, compiling here gives the code or else the real error.
        with suppress(OSError, subprocess.CalledProcessError):
            printed = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
            if code := printed.partition(_START)[2]:
                return code
    return _compiled(text, triple, cpu, features)


def target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True)


def _compiled(text: str, triple: str, cpu: str, features: str) -> bytes:
    """Compile in this process. LLVM's optimiser is skipped, as the emitter has unrolled, vectorised and hoisted."""
    machine = target_machine(triple, cpu, features)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    sys.stdout.buffer.write(_START + _compiled(sys.stdin.buffer.read().decode(), *sys.argv[1:]))
