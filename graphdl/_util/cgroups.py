"""The Linux control groups that limit this process, as in a container."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def group_settings(controller: str, v1_files: tuple[str, ...], v2_file: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's group and each ancestor that sets a limit."""
    for controllers, group in re.findall(r"(?m)^\d+:([^:]*):/(.*)$", read_if_present(_MEMBERSHIP)):
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_ROOT / controller, v1_files) if controllers else (_ROOT, (v2_file,))
        for folder in (Path(group), *Path(group).parents):
            texts = [read_if_present(root / folder / name).split() for name in names]
            # Without a limit, a file is absent, or holds "max" or -1.
            if all(words and all(map(str.isdigit, words)) for words in texts):
                yield [int(word) for words in texts for word in words]


def read_if_present(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("utf-8", "replace")
    return ""
