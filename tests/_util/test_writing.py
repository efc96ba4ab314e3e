import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphdl
from graphdl._util import writing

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


def test_a_writer_killed_in_the_middle_leaves_only_what_the_next_save_clears(tmp_path):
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
    assert (tmp_path / "m.safetensors").read_text() == "old"
    graphdl.loads("param w = 1; output y = w").save(tmp_path / "other.safetensors")
    assert {path.name for path in tmp_path.iterdir()} == {"m.safetensors", "other.safetensors"}


def test_a_save_does_not_harm_one_that_is_running_in_another_process(tmp_path):
    with writing.replacing(tmp_path / "slow.txt") as stream:
        stream.write(b"whole")
        save = "import graphdl; graphdl.loads('param w = 1; output y = w', backend='numpy').save('m.safetensors')"
        subprocess.run([sys.executable, "-c", save], cwd=tmp_path, check=True)
    assert (tmp_path / "slow.txt").read_text() == "whole"


def test_many_writers_share_a_folder(tmp_path):
    def write(number):
        with writing.replacing(tmp_path / str(number % 8)) as stream:
            stream.write(b"whole")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys("01234567", "whole")


def test_a_link_with_the_name_of_a_leftover_is_not_followed(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / ".graphdl-0.partial").symlink_to("kept")
    writing.remove_partial_files(tmp_path)
    assert list((tmp_path / "kept").iterdir()) == []


def test_a_umask_that_is_meant_for_files_alone_does_no_harm(tmp_path):
    before = os.umask(0o177)
    try:
        with writing.staged(tmp_path / "new.txt") as partial:
            partial.write_text("new")
    finally:
        os.umask(before)
    assert (tmp_path / "new.txt").read_text() == "new"
