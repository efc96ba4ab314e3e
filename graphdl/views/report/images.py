"""Grids of small images."""

import math

import numpy as np
from matplotlib.figure import Figure

from graphdl.graph import Array, Shape
from graphdl.views.report.markup import figure


def as_images(rows: Array, declared: Shape = ()) -> Array | None:
    """[count, height, width, 1 or 3], if the rows are images by their shape, the declared one, or a square's size."""
    entries = math.prod(rows.shape[1:])
    side = math.isqrt(entries)
    for shape in (rows.shape[1:], declared, (side, side) if side >= 5 else ()):
        if len(shape) in (2, 3) and math.prod(shape) == entries and shape[2:] in ((), (1,), (3,)):
            return rows.reshape(len(rows), *shape[:2], -1)
    return None


def image_grid(images: Array, columns: int, limits: tuple[float, float], colours: str = "gray") -> Figure:
    drawing, axes = figure(columns, -(-len(images) // columns), size=(0.85, 0.85))
    drawing.set_layout_engine("constrained", w_pad=0.07, h_pad=0.07)
    scaled = np.nan_to_num((images - limits[0]) / (limits[1] - limits[0] or 1)).clip(0, 1)
    for each in axes:
        each.set_axis_off()
    for each, image in zip(axes, scaled, strict=False):
        each.imshow(image if image.shape[-1] == 3 else image[..., 0], colours, vmin=0, vmax=1, interpolation="none")
    return drawing
