"""The blocks of std.dlm. Each is parsed when it is first used, so a long library costs no start-up time."""

import functools
import re
from importlib.resources import files

from graphdl.errors import Source
from graphdl.graph import OPS
from graphdl.lang.elaborate.values import BlockFunction
from graphdl.lang.syntax import ast
from graphdl.lang.syntax.parser import parse

_BLOCK = re.compile(r"^(?P<doc>(?:#.*\n)+)block (?P<name>\w+)\(.*\n(?:.*\n)*?\}$", re.MULTILINE)


@functools.cache
def standard_texts() -> dict[str, re.Match[str]]:
    text = files("graphdl.lang").joinpath("std.dlm").read_text(encoding="utf-8")
    return {match["name"]: match for match in _BLOCK.finditer(text)}


@functools.cache
def standard_block(name: str) -> BlockFunction:
    match = standard_texts()[name]
    (tree,) = parse(Source("std.dlm", "\n" * match.string.count("\n", 0, match.start()) + match[0]))
    assert isinstance(tree, ast.Block)
    doc = "\n".join(line.removeprefix("#").strip() for line in match["doc"].splitlines())
    # The standard blocks may also call the ops that the language does not offer by name.
    return BlockFunction(tree, dict(OPS), is_standard=True, doc=doc)
