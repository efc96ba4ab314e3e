"""`graphdl examples`."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from graphdl._util.writing import faults_named
from graphdl.cli.terminal import notify, say


def copy_examples(folder: Path) -> None:
    """A file that is there already is never replaced."""
    examples = files("graphdl.models")
    for source, destination in ((examples, folder), (examples / "data", folder / "data")):
        for example in sorted(source.iterdir(), key=lambda each: each.name):
            if example.is_file() and not example.name.endswith(".py"):
                _copy(example, destination / example.name)
    notify(f"try: graphdl run {folder / 'penguins.dlm'}")


def _copy(example: Traversable, target: Path) -> None:
    content = example.read_bytes()
    with faults_named(target):
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.write(content)
        elif target.read_bytes() != content:
            notify(f"kept your {target}, which differs from the example")
            return
    say(str(target))
