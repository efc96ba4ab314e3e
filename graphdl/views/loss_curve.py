"""A loss curve for a terminal, in Braille dots."""

import numpy as np

from graphdl.graph import Array

_ROWS = 7
# The bit of each dot in a cell, which is four dots high and two wide.
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_COLOURS = ("\x1b[34m", "\x1b[33m")
_PLAIN = "\x1b[0m"


def loss_curve(epochs: Array, curves: dict[str, Array], width: int) -> str:
    """One or two curves in colour, on a log scale if they span over a factor of 30. Empty if there is none to see."""
    everything = np.concatenate(list(curves.values()))
    if len(epochs) < 3 or not np.isfinite(everything).all() or np.ptp(everything) == 0:
        return ""
    low, high = everything.min(), everything.max()
    is_log = low > 0 and high > 30 * low
    scale = np.log if is_log else np.asarray
    edges = [f"{high:.3g}", *[""] * (_ROWS - 2), f"{low:.3g}"]
    margin = max(map(len, edges))
    columns = max(min(width, 72) - margin - 3, 10)
    cells = [_cells((scale(high) - scale(values)) / (scale(high) - scale(low)), columns) for values in curves.values()]
    lines = []
    for row, edge in enumerate(edges):
        drawn = ""
        for bits in zip(*(each[row].tolist() for each in cells), strict=True):
            colour = _COLOURS[len(bits) - 1 if bits[-1] else 0]
            drawn += f"{colour}{chr(0x2800 | bits[0] | bits[-1])}" if any(bits) else " "
        lines.append(f"{edge:>{margin}} {'┤' if edge else '│'}{drawn.rstrip()}{_PLAIN}")
    key = "  ".join(f"{colour}{name}{_PLAIN}" for colour, name in zip(_COLOURS, curves, strict=False))
    ends = f"epoch {epochs[0]:,}".ljust(columns - len(f"{epochs[-1]:,}")) + f"{epochs[-1]:,}"
    return "\n".join([f"{'':{margin}}  {key}{'  (log scale)' * bool(is_log)}", *lines, f"{'':{margin}}  {ends}"])


def _cells(depths: Array, columns: int) -> Array:
    """The Braille bits of each cell, for a curve whose `depths` run from 0 at the top to 1 at the bottom."""
    count = max(len(depths), 16 * columns)
    fine = np.interp(np.linspace(0, len(depths) - 1, count), np.arange(len(depths)), depths)
    dots = np.zeros((4 * _ROWS, 2 * columns), bool)
    dots[np.round(fine * (4 * _ROWS - 1)).astype(int), np.arange(count) * 2 * columns // count] = True
    return np.asarray(np.einsum("rycx,yx->rc", dots.reshape(_ROWS, 4, columns, 2), _DOTS))
