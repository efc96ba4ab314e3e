"""A sweep's search space: single values, lists to try, and ranges to search."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from graphdl._util.wording import quoted
from graphdl.errors import GraphdlError
from graphdl.lang.elaborate.literals import from_python, parse_value
from graphdl.lang.syntax.ast import normalised

MOST_TRIALS = 10_000
_DEFAULT_TRIALS = 20
_MOST_PROBED_VALUES = 20
_DIGITS = 4

# The text of each swept setting, as it would follow `--set NAME=`.
Point = dict[str, str]

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# A quote opens a string only where a value can begin, so that `it's` is a word.
_STRING = r"""(?<![^\s,(\[{=:])(?:"[^"]*"|'[^']*')"""
_MARKS = re.compile(rf"{_STRING}|[()\[\]{{}},]")
_RANGE = re.compile(rf"{_STRING}|(?<![^\s,(\[=])(?P<low>{_NUMBER})\s*\.\.\s*(?P<rest>[^\s,)\]]*)", re.ASCII)
_RANGE_END = re.compile(rf"(?!\.)({_NUMBER})(:log)?", re.ASCII)


@dataclass(frozen=True)
class Range:
    """An interval to search. Its repr is part of a saved sweep's fingerprint, so its names must stay."""

    low: float
    high: float
    is_whole: bool
    is_log: bool
    # The text around it, as in `adam(lr=` and `)`
    before: str
    after: str

    def text(self, number: float) -> str:
        """The setting's text for a number, rounded so that a table can show exactly the value that was tried."""
        if not self.is_whole:
            narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
            digits = _DIGITS + max(0, int(math.log10(narrowness)))
            number = min(max(float(f"{number:.{digits}g}"), self.low), self.high)
        return f"{self.before}{int(number) if self.is_whole else float(number)}{self.after}"

    def number(self, text: str) -> float:
        """The inverse of `text`."""
        return (int if self.is_whole else float)(text.removeprefix(self.before).removesuffix(self.after))


@dataclass(frozen=True)
class SearchSpace:
    """The settings that a sweep fixes and those that it varies, with values as in `--set NAME=TEXT`."""

    fixed: dict[str, str]
    axes: dict[str, list[str] | Range]

    @staticmethod
    def of(pairs: Iterable[tuple[str, Any]]) -> "SearchSpace":
        """Read each name's values: the text of a `--set` option, a Python list of values, or one Python value."""
        space = SearchSpace({}, {})
        for written, given in pairs:
            name, given = normalised(str(written)), from_python(given)
            if name in space.fixed or name in space.axes:
                raise GraphdlError(f"{name} is set twice", notes=[f"list its values at once: --set {name}=1,2,3"])
            if isinstance(given, list):
                if not given:
                    raise GraphdlError(f"the list of values of {name} is empty")
                space.axes[name] = list(dict.fromkeys(_as_text(name, value) for value in given))
                continue
            text = _as_text(name, given)
            values = _split(text)
            if len(values) > 1 and not all(values):
                notes = ["a comma that is part of a value goes in quotes: --set 'data.separator=\",\"'"]
                raise GraphdlError(f"one of the values of {name} is empty: {quoted(text)}", notes=notes)
            if found := _range(name, text, len(values)):
                space.axes[name] = found
            elif len(values) > 1:
                space.axes[name] = list(dict.fromkeys(values))
            else:
                space.fixed[name] = text
        if not space.axes:
            notes = ["give a list, as in --set k=1,2,3, or a range, as in --set lr=1e-4..0.1:log"]
            raise GraphdlError("there is nothing to sweep", notes=notes)
        return space

    @property
    def is_grid(self) -> bool:
        return not any(isinstance(axis, Range) for axis in self.axes.values())

    @property
    def size(self) -> float:
        """The number of different points, which a range of fractions makes infinite."""
        sizes = [_size(axis) for axis in self.axes.values()]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def trial_count(self, asked: int | None) -> int:
        """The size of a grid, or the number of trials of a search."""
        if self.is_grid and asked:
            notes = ["a range, as in --set k=1..8, makes it a search"]
            raise GraphdlError("--trials is for a search, but lists make a grid, which is tried in full", notes=notes)
        count = int(self.size if self.is_grid else min(self.size, asked or _DEFAULT_TRIALS))
        if count > MOST_TRIALS:
            notes = ["a range, as in --set k=1..8, is searched in as many trials as --trials gives"] * self.is_grid
            raise GraphdlError(f"that is {count:,} trials, but a sweep has at most {MOST_TRIALS:,}", notes=notes)
        return count

    def point(self, position: int) -> Point:
        """The point at a position, counted from 0, of a finite space. The last setting changes fastest."""
        point = {}
        for name, axis in reversed(self.axes.items()):
            position, index = divmod(position, int(_size(axis)))
            point[name] = axis.text(axis.low + index) if isinstance(axis, Range) else axis[index]
        return dict(reversed(point.items()))

    def probes(self) -> Iterator[Point]:
        """A few points to check before any trial: a first one, those that differ from it in one value, and a last."""
        values = {name: _probed(axis) for name, axis in self.axes.items()}
        first = {name: texts[0] for name, texts in values.items()}
        yield first
        yield from (first | {name: text} for name, texts in values.items() for text in texts[1:])
        if len(values) > 1:
            yield {name: texts[-1] for name, texts in values.items()}


def _as_text(name: str, value: Any) -> str:
    """A Python value as `--set` would give it. A string is such a text already."""
    text = str(value).lower() if isinstance(value, bool | None) else str(value)
    if not isinstance(value, str) and parse_value(text) != value:
        raise GraphdlError(f"a sweep cannot set {name} to {text}, which a model file cannot hold")
    return text


def _size(axis: list[str] | Range) -> float:
    if isinstance(axis, Range):
        return axis.high - axis.low + 1 if axis.is_whole else math.inf
    return len(axis)


def _probed(axis: list[str] | Range) -> Sequence[str]:
    if isinstance(axis, Range):
        return list(dict.fromkeys(map(axis.text, (axis.low, axis.low + (axis.high - axis.low) / 2, axis.high))))
    return list(dict.fromkeys(chain(islice(axis, _MOST_PROBED_VALUES - 1), axis[-1:])))


def _split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, start, depth = [], 0, 0
    for mark in _MARKS.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and depth <= 0:
            values.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*values, text[start:].strip()]


def _range(name: str, text: str, count: int) -> Range | None:
    found = [match for match in _RANGE.finditer(text) if match["low"]]
    if not found:
        return None
    match, subject = found[0], f"the range of {name}, {quoted(text)},"
    if len(found) > 1 or count > 1:
        notes = ["to search several numbers, make each a const with a --set of its own"]
        raise GraphdlError(f"{subject} must be its only one, with no other values beside it", notes=notes)
    if not (end := _RANGE_END.fullmatch(match["rest"])):
        raise GraphdlError(f"{subject} is not written as LOW..HIGH or LOW..HIGH:log")
    low, high = float(match["low"]), float(end[1])
    is_whole = all(each.lstrip("+-").isdigit() for each in (match["low"], end[1]))
    if not low < high:
        raise GraphdlError(f"{subject} must go from a lower number to a higher one")
    if max(-low, high) > (2**53 if is_whole else 1e300):
        raise GraphdlError(f"{subject} has an end that is too large")
    if end[2] and low <= 0:
        raise GraphdlError(f"{subject} must start above 0, as it is on a log scale")
    low, high = (int(low), int(high)) if is_whole else (low, high)
    return Range(low, high, is_whole, bool(end[2]), text[: match.start()], text[match.end() :])
