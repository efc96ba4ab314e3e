"""What Python and the generated code agree on: a table of 64-bit words, and a compiled program's needs."""

import enum
from dataclasses import dataclass


class Word(enum.IntEnum):
    """The table's first words. Two follow for each argument: its start, and where the current step finds it."""

    FIRST_STEP = 0
    END_STEP = 1
    BOUNDS = 2
    ARENA = 3
    SCRATCH = 4
    TEAM = 5  # 0 when one thread does it all
    SHARE = 6  # the team's function that runs a phase
    HOST = 7  # Python's function that runs a host op
    ROWS = 8
    COUNTERS = 9  # for a profile
    ONE_STEP = 10  # room for the two bounds of a single step
    ARGUMENTS = 12


def argument_word(number: int) -> int:
    return Word.ARGUMENTS + 2 * number


@dataclass(frozen=True)
class Needs:
    """Plain data, which is cached beside the machine code. Nodes are named by their position in the program's walk."""

    # ("input", name), ("output", name), ("constant", position) or ("size", name)
    arguments: list[tuple[str, str | int]]
    arena_bytes: int
    scratch_bytes: int
    # For each host op, its position, then the arena offsets of its operands and its result.
    host_calls: list[list[int]]
    # The estimated cycles of one full step that threads could share.
    shared_cycles: float
    # Whether each step copies weights into another order, which pays only when it has many rows.
    copies_weights: bool
