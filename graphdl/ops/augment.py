"""Random changes to training images, which teach a network that they do not matter."""

from __future__ import annotations

from graphdl.errors import GraphdlError
from graphdl.graph import Node
from graphdl.ops import shapes
from graphdl.ops.arithmetic import equal, floor, where
from graphdl.ops.control import if_training
from graphdl.ops.define import composite
from graphdl.ops.random import GROUP, random_uniform
from graphdl.ops.structural import contract
from graphdl.ops.windows import spatial_shape


@composite(GROUP, "random_flip(image)")
def random_flip(x: Node) -> Node:
    """In training, mirror about half of the images from left to right. Otherwise x."""
    spatial_shape("random_flip", x, 2)
    mirrored = shapes.index(x, (slice(None), slice(None), slice(None, None, -1)))
    return if_training(where(random_uniform((x.shape[0], 1, 1, 1)) < 0.5, mirrored, x), x)


@composite(GROUP, "random_crop(image, 1)")
def random_crop(x: Node, pad: int) -> Node:
    """In training, shift each image by up to `pad` pixels each way, filling with zeros. Otherwise x."""
    if pad < 0:
        raise GraphdlError(f"the pad of random_crop cannot be negative, but it is {pad}")

    def shifts(length: int) -> Node:
        """For each image, a matrix that moves its pixels along one axis."""
        offset = floor(random_uniform((x.shape[0], 1, 1)) * (2 * pad + 1)) - pad
        is_source = equal(shapes.index(shapes.arange(length), (..., None)) + offset, shapes.arange(length))
        return where(is_source, 1.0, 0.0)  # floats, for which products are quickest

    down, across = map(shifts, spatial_shape("random_crop", x, 2))
    return if_training(contract(across, contract(down, x, "nyh", "nhwc", "nywc"), "nxw", "nywc", "nyxc"), x)
