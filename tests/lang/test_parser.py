import pytest

from graphdl.errors import Source
from graphdl.lang.syntax.ast import spelling
from graphdl.lang.syntax.lalr import load_parser
from graphdl.lang.syntax.parser import parse

TEXT = "y = (a + b) * f(x[1:, 0], k=2)"


def test_spans_are_exact():
    (statement,) = parse(Source("m", f"\n  {TEXT}  # note\n"))
    group, call = statement.values[0].operands
    parts = [statement, group, group.inner, call, call.arguments[0].indices[0], call.keywords[0]]
    assert [spelling(part.span) for part in parts] == [TEXT, "(a + b)", "a + b", "f(x[1:, 0], k=2)", "1:", "k=2"]


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_tables_are_read_back(cache_folder):
    built, loaded = load_parser(), load_parser()
    assert loaded.source_path == "<deserialized>"
    assert loaded.parse(TEXT) == built.parse(TEXT)


@pytest.mark.parametrize("damage", [lambda content: content[:999], lambda content: content.replace(b"1", b"2")])
def test_damaged_tables_are_built_again(cache_folder, damage):
    expected = load_parser().parse(TEXT)
    (path,) = cache_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert load_parser().parse(TEXT) == expected


def test_the_cache_may_be_unwritable(cache_folder):
    cache_folder.touch()
    assert load_parser().parse(TEXT).data == "file"
