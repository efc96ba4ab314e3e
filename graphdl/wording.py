"""Users' text and counts, as messages show them."""

import re
from collections.abc import Callable, Iterable
from typing import Any

# Controls other than the line end, marks that turn the text's direction or take no room, and halves of characters.
_UNSEEN = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\xad\u200b\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a file cannot steer the terminal."""
    return _UNSEEN.sub(lambda found: repr(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def quoted(value: object) -> str:
    if not isinstance(value, str):
        return one_line(str(value))[:60]
    return f'"{one_line(shortened(value, 60))}"'


def shortened(text: str, most: int) -> str:
    return text[:most] + "…" * (len(text) > most)


def spelt(value: Any, other: Callable[[Any], str] = str) -> str:
    """A string, a flag or a list as the language writes it. `other` spells anything else."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(spelt(item, other) for item in value)}]"
    if isinstance(value, str):
        return f'"{value}"'
    return str(value).lower() if value is None or isinstance(value, bool) else other(value)


def listed(items: Iterable[str], most: int = 12) -> str:
    words = [one_line(item) for item in items]
    return ", ".join(words if len(words) <= most else [*words[: most - 1], f"… {words[-1]} ({len(words)} in all)"])


def grouped(count: object) -> str:
    """`1,024`, or a formula such as `32*F+32`."""
    return f"{count:,}" if isinstance(count, int) else str(count)


def counted(count: object, noun: str) -> str:
    return f"{grouped(count)} {noun}{'s' * (count != 1)}"
