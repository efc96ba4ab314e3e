"""No file of the package imports itself by way of others. `lint-imports` holds only whole folders to an order."""

from pathlib import Path

import networkx as nx
import pytest

import graphdl

grimp = pytest.importorskip("grimp")


def test_there_is_no_import_cycle_between_files():
    """Imports inside functions count, and so do those that only type checkers follow."""
    found = grimp.build_graph("graphdl", cache_dir=None)
    assert len(found.modules) == len(list(Path(graphdl.__file__).parent.rglob("*.py")))
    imports = nx.DiGraph({module: found.find_modules_directly_imported_by(module) for module in found.modules})
    assert imports.has_edge("graphdl.backends", "graphdl.backends.native.executable")  # in a function
    assert imports.has_edge("graphdl", "graphdl.model")  # under TYPE_CHECKING
    assert next(nx.simple_cycles(imports), None) is None
