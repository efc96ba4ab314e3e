import io
import sys
from pathlib import Path


def test_a_file_keeps_its_mark_line_ends_and_permissions(graphdl):
    file = Path("m.dlm")
    file.write_bytes("\ufeffθ=1 # one\r\nb=θ\r\n".encode())
    file.chmod(0o640)
    mode = file.stat().st_mode
    assert graphdl("fmt m.dlm") == (0, "formatted m.dlm\n", "")
    assert file.read_bytes() == "\ufeffθ = 1  # one\r\nb = θ\r\n".encode()
    assert file.stat().st_mode == mode
    assert graphdl("fmt --check m.dlm") == (0, "", "")


def test_check_writes_nothing(graphdl):
    assert graphdl("fmt --check m.dlm", "a=1")[:2] == (1, "would format m.dlm\n")
    assert Path("m.dlm").read_text() == "a=1"


def test_a_mistake_is_left_and_the_rest_of_a_folder_is_formatted(graphdl):
    Path("sub").mkdir()
    Path("sub/n.dlm").write_text("b=2")
    outcome = graphdl("fmt .", "a=(1")
    assert outcome.status == 1
    assert "m.dlm:1:3" in outcome.err
    assert (Path("m.dlm").read_text(), Path("sub/n.dlm").read_text()) == ("a=(1", "b = 2\n")


def test_standard_input(graphdl, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a=1")))
    assert graphdl("fmt -") == (0, "a = 1\n", "")


def test_nothing_to_format(graphdl):
    assert "there is no .dlm file in ." in graphdl("fmt .").err
    assert "there is no file m.dlm" in graphdl("fmt m.dlm").err


def test_a_layout_that_changes_a_token_is_not_written(graphdl, monkeypatch):
    monkeypatch.setattr("graphdl.lang.tooling.formatter._Layout._has_space_before", lambda *_: False)
    assert "would change the meaning" in graphdl("fmt m.dlm", "const a = 1").err
    assert Path("m.dlm").read_text() == "const a = 1"


def test_the_commands_in_the_manual(graphdl):
    page = (Path(__file__).parents[2] / "docs/editors.md").read_text("utf-8")
    graphdl("examples models")
    lines = [line.removeprefix("graphdl ") for line in page.splitlines() if line.startswith("graphdl ")]
    assert [graphdl(line).status for line in lines] == [0, 0]
