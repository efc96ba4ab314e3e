"""Write a model as maths, and train it in native code on a CPU."""

from typing import TYPE_CHECKING, Any

from graphdl.errors import GraphdlError, GraphdlWarning

if TYPE_CHECKING:
    from graphdl.custom import register_op
    from graphdl.model import Model, load, loads
    from graphdl.training import History, Progress

__all__ = ["GraphdlError", "GraphdlWarning", "History", "Model", "Progress", "load", "loads", "register_op"]


def __getattr__(name: str) -> Any:
    """The engine is imported on first use, so that `graphdl --help` need not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'graphdl' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("graphdl.custom" if name == "register_op" else "graphdl.model"), name)


def __dir__() -> list[str]:
    return __all__
