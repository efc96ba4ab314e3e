"""Which statements may stand where. The grammar allows them anywhere, so that this can say what is wrong."""

from collections.abc import Sequence

from graphdl.errors import GraphdlError
from graphdl.lang.syntax import ast


def check_placement(statements: Sequence[ast.Statement], inside: str | None = None) -> None:
    for statement in statements:
        word = _top_level_word(statement)
        if word and inside:
            notes = ["name the value here, and move this statement out" if word in ("output", "metric") else "move it"]
            raise GraphdlError(f"{word} belongs at the top level of a file, not in {inside}", statement.span, notes)
        if isinstance(statement, ast.Return):
            notes = [] if inside else ["to make it a result of the model, write: output y = …"]
            raise GraphdlError("return can only be the last statement of a block", statement.span, notes)
        if isinstance(statement, ast.For):
            check_placement(statement.body, "a loop")
        elif isinstance(statement, ast.If):
            check_placement((*statement.body, *statement.otherwise), "an if")
        elif isinstance(statement, ast.Block):
            _check_block(statement)


def _top_level_word(statement: ast.Statement) -> str | None:
    match statement:
        case ast.Definition(kind="const" | "output" | "metric"):
            return statement.kind
        case ast.Settings():
            return statement.section.text
        case ast.Input() | ast.Import() | ast.Block():
            return type(statement).__name__.lower()
    return None


def _check_block(block: ast.Block) -> None:
    returns = bool(block.body) and isinstance(block.body[-1], ast.Return)
    check_placement(block.body[:-1] if returns else block.body, "a block")
    if not returns:
        raise GraphdlError(f"the block {block.name.text} returns nothing", block.name.span, ["end it with: return …"])
    for parameter in block.parameters:
        name = parameter if isinstance(parameter, ast.Name) else parameter.name
        if name.text == "name":
            notes = ['every block takes name="…" already, to name its call']
            raise GraphdlError("a block cannot have an argument called name", name.span, notes)
