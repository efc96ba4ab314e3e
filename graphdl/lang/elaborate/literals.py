"""Values that are given from outside a file: on the command line, or from Python."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError, Source
from graphdl.graph.model import Call
from graphdl.lang.syntax import ast
from graphdl.lang.syntax.parser import parse

WORDS = {"true": True, "false": False, "none": None, "True": True, "False": False, "None": None}


def parse_value(text: str) -> Any:
    """The value of `--set NAME=TEXT`. Text that is not a number, string, list, map or call stands for itself."""
    try:
        statements = parse(Source("--set", f"value = {text}"))
    except GraphdlError:
        return text
    match statements:
        case [ast.Assignment(values=[value])] if not isinstance(value, ast.Name) or value.text in WORDS:
            is_whole = (value.span.end_line, value.span.end_column) == (1, len(f"value = {text}".rstrip()) + 1)
            try:
                return _literal(value) if is_whole else text
            except ValueError:
                pass
    return text


def _literal(tree: ast.Expression | ast.Starred) -> Any:
    match tree:
        case ast.Literal(value=int() | float() | str()):
            return tree.value
        case ast.Unary(operator=ast.Operator(text="-" | "+"), operand=ast.Literal(value=int() | float() as x)):
            return -x if tree.operator.text == "-" else x
        case ast.Name():
            return WORDS.get(tree.text, tree.text)
        case ast.List():
            return [_literal(item) for item in tree.items]
        case ast.Map():
            return {entry.name.text: _literal(entry.value) for entry in tree.entries}
        case ast.Call(function=ast.Name(text=name)):
            keywords = {entry.name.text: _literal(entry.value) for entry in tree.keywords}
            return Call(name, tuple(map(_literal, tree.arguments)), keywords)
    raise ValueError


def from_python(value: Any) -> Any:
    """A Python value as the language holds it."""
    if isinstance(value, np.ndarray | np.generic):
        return from_python(value.tolist())
    if isinstance(value, list | tuple | range):
        return [from_python(item) for item in value]
    if isinstance(value, Mapping):
        return {key: from_python(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, int | float | str | Call):
        return value
    raise GraphdlError(f"a const is a number, a string, true or false, or a list of those, not {type(value).__name__}")
