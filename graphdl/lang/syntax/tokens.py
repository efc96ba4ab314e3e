"""Between the lexer and the parser: brackets are paired, and line ends that close no statement are dropped."""

from collections.abc import Iterable

from lark import Token, UnexpectedCharacters

from graphdl.errors import GraphdlError, Source, Span
from graphdl.lang.syntax import limits
from graphdl.lang.syntax.ast import is_quotable
from graphdl.lang.syntax.hints import SOFT_KEYWORDS, character_error

VALUES = ("NAME", "QUOTED", "NUMBER", "STRING")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def span_of(token: Token, source: Source) -> Span:
    line, column = token.line or 1, token.column or 1
    return Span(source, line, column, line, column + len(token))


def filtered(lexed: Iterable[Token], source: Source) -> list[Token]:
    """The tokens that the grammar describes."""
    kept: list[Token] = []
    # Each open bracket, and whether line ends count inside it.
    opened: list[tuple[Token, bool]] = []
    for token in _checked(lexed, source):
        if token.type == "NEWLINE" and ((opened and not opened[-1][1]) or not kept or kept[-1].type == "NEWLINE"):
            continue
        if token in _CLOSERS:
            opened.append((token, token == "{" and bool(kept) and starts_body(kept[-1])))
            limits.NESTING.check(len(opened), span_of(token, source))
        elif token in _CLOSERS.values():
            _close(opened, token, source)
        if token in ("|>", "{", "else") and kept and kept[-1].type == "NEWLINE":
            kept.pop()
        kept.append(token)
    if opened:
        raise _unclosed(opened[-1][0], source)
    return _softened(kept)


def starts_body(before: Token) -> bool:
    """Whether a { after this token opens statements or settings, since a map never follows a value."""
    return before.type in VALUES or before in (")", "]", "\n", "else", *SOFT_KEYWORDS)


def _softened(tokens: list[Token]) -> list[Token]:
    for before, token, after in zip(["\n", *tokens], tokens, [*tokens[1:], "\n"], strict=False):
        if token in SOFT_KEYWORDS and not (before in ("\n", ";", "{") and (after.isidentifier() or after[0] == "`")):
            token.type = "NAME"
    return tokens


def _checked(lexed: Iterable[Token], source: Source) -> Iterable[Token]:
    try:
        for token in lexed:
            if token.type == "NAME" and not token.isidentifier():
                place = span_of(token, source)
                bad = next(at for at, char in enumerate(token) if not ("a" * bool(at) + char).isidentifier())
                raise character_error(source, place.line, place.column + bad)
            if token.type == "QUOTED" and not is_quotable(token[1:-1]):
                notes = ["it starts with a letter, digit or _, may also hold blanks and . : / -, and has no .. or :/"]
                raise GraphdlError("this cannot be a name, even in backticks", span_of(token, source), notes)
            yield token
    except UnexpectedCharacters as error:
        raise character_error(source, error.line, error.column) from None


def _close(opened: list[tuple[Token, bool]], closer: Token, source: Source) -> None:
    if not opened:
        raise GraphdlError(f"this {closer} closes nothing", span_of(closer, source), ["remove it, or add its opener"])
    opener, _ = opened.pop()
    if _CLOSERS[opener] != closer:
        error = _unclosed(opener, source)
        error.notes.append(f"the next closing bracket is the {closer} at {span_of(closer, source)}")
        raise error


def _unclosed(opener: Token, source: Source) -> GraphdlError:
    return GraphdlError(f"this {opener} is never closed", span_of(opener, source), [f"add a {_CLOSERS[opener]}"])
