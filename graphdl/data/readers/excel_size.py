"""How far a sheet of an .xlsx file reaches. The reader makes room for every cell up to there, so this comes first."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import reduce
from xml.etree import ElementTree

_PIECE_BYTES, _TAG_BYTES = 1 << 20, 200
_DECLARED = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,7})(\d{1,10})"')
_FILLED = re.compile(rb'[<:]c r="([A-Z]{1,7})(\d{1,10})"[^<>/]*><[^/]')


def extent(data: bytes, sheet: str, fits: Callable[[int, int], bool]) -> tuple[int, int]:
    """Rows and columns, or zeros for another kind of workbook.

    What the sheet declares counts cells that hold only a format, so it is believed only if it `fits`.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, archive.open(_member(archive, sheet)) as file:
            text, rows, columns = file.read(_PIECE_BYTES), 0, 0
            if (declared := _DECLARED.findall(text, 0, 10 * _TAG_BYTES)) and fits(*_farthest(declared)):
                return _farthest(declared)
            while text:
                rows, columns = map(max, (rows, columns), _farthest(_FILLED.findall(text)))
                text = (piece := file.read(_PIECE_BYTES)) and text[-_TAG_BYTES:] + piece
            return rows, columns
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return 0, 0


def _member(archive: zipfile.ZipFile, name: str) -> str:
    book, links = (ElementTree.XML(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels"))
    sheet = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[name]
    attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
    target = {link.get("Id"): link.attrib["Target"] for link in links}[attributes["id"]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _farthest(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Of cells such as (b"AB", b"12")."""
    columns = (reduce(lambda total, letter: 26 * total + letter - ord("@"), name, 0) for name in dict(cells))
    return max((int(row) for _, row in cells), default=0), max(columns, default=0)
