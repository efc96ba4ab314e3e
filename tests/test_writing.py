import os
import stat
import subprocess
import sys

import pytest

import graphdl
from graphdl import writing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX permissions and signals")


def test_a_saved_model_has_the_permissions_of_any_new_file(tmp_path):
    before = os.umask(0o027)
    try:
        graphdl.loads("param w = 1; output y = w").save(tmp_path / "m.safetensors")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "m.safetensors").stat().st_mode) == 0o640


def test_a_private_file_stays_private_while_it_is_replaced(tmp_path):
    (file := tmp_path / "secret.csv").touch(0o600)
    with writing.staged(file, like=file) as partial:
        assert stat.S_IMODE(partial.parent.stat().st_mode) == 0o700
        partial.write_text("new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o600)


def test_a_writer_killed_in_the_middle_leaves_only_what_can_be_swept_up(tmp_path):
    (tmp_path / "m.safetensors").write_text("old")
    killed_when_full = """
import graphdl, resource, signal
model = graphdl.loads("param w: [100000] = 1; output y = w", backend="numpy")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
model.save("m.safetensors")"""
    assert subprocess.run([sys.executable, "-c", killed_when_full], cwd=tmp_path).returncode < 0
    assert len(list(tmp_path.iterdir())) == 2
    writing.remove_partial_files(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.safetensors": "old"}


def test_a_umask_that_is_meant_for_files_alone_does_no_harm(tmp_path):
    before = os.umask(0o177)
    try:
        with writing.staged(tmp_path / "new.txt") as partial:
            partial.write_text("new")
    finally:
        os.umask(before)
    assert (tmp_path / "new.txt").read_text() == "new"
