"""Finds the folders that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def resource_folder(name: str) -> Path:
    """`grammar` or `models`. A wheel installs it inside the package, and in a clone it lies beside the package."""
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
