"""Images with over 8 bits a channel, as float32 pixels from 0 to 255 that keep every level."""

import io
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from graphdl.graph import Array

# The key of `info` under which a copy of an image keeps the TIFF tags of its original
TAGS = "tiff_tags"

_TAG = ExifTags.Base
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2
# How the file lays out its channels, and their byte order: big, little or native
_COLOUR = re.compile(r"(LA|RGB|RGBA|RGBX|CMYK);16([BLN])")
# ITU-R 601, as in Pillow's own conversion
_LUMA = np.array([0.299, 0.587, 0.114])


def tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    tags: Mapping[int, Any] = getattr(image, "tag_v2", None) or image.info.get(TAGS, {})
    return tags


def is_deep(image: Image.Image) -> bool:
    """It must be asked before the pixels are loaded."""
    return image.mode.startswith("I") or _colour_layout(image) is not None


def _colour_layout(image: Image.Image) -> tuple[str, str] | None:
    """The channels and byte order of a file with 16 bits to each of several channels."""
    if not (tiles := getattr(image, "tile", None)) or image.mode not in ("RGB", "RGBA", "CMYK"):
        return None
    codec, _, _, arguments = tiles[0]
    if codec == "ppm":
        return ("RGB", "B") if arguments[-1] > 255 else None
    found = _COLOUR.fullmatch(arguments if isinstance(arguments, str) else str(arguments[0]))
    if not found or tiff_tags(image).get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
        return None
    return found[1], found[2].replace("N", sys.byteorder[0].upper())


def levels(image: Any) -> Array:
    """The upright pixels from 0 to 255, `[height, width, channels]`: grey or RGB, and then any alpha."""
    transparent, layout = image.info.get("transparency"), _colour_layout(image)
    if layout:
        white = image.tile[0][3][-1] if image.tile[0][0] == "ppm" else 65535
        counts = _colour_counts(image, *layout)
    else:
        tags = tiff_tags(image)
        white = 4095 if tags.get(_TAG.BitsPerSample) == (12,) else 65535
        is_negative = tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
        counts = _upright(image)[..., None]
        counts = white - counts if is_negative else counts
    pixels = counts.astype(np.float32) * np.float32(255) / np.float32(white)
    if image.mode == "CMYK":
        return np.asarray((255 - pixels[..., :3]) * (1 - pixels[..., 3:] / 255))
    if transparent is None:
        return pixels
    return np.dstack([pixels, np.float32(255) * (counts != transparent).any(axis=-1)])


def _upright(image: Image.Image) -> Array:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _colour_counts(image: Any, channels: str, order: str) -> Array:
    """Pillow has no mode for 16-bit colour, and keeps the high bytes. Told the other byte order, it keeps the low."""
    image.fp.seek(0)
    content = image.fp.read()

    def decoded(layout: str) -> Array:
        with Image.open(io.BytesIO(content), formats=[image.format]) as again:
            again.tile = [_with_layout(tile, layout) for tile in image.tile]
            return _upright(again)

    if channels == "LA":
        # Its four bytes fit one RGBA pixel as they are.
        return np.ascontiguousarray(decoded("RGBA")).view(">u2")
    high, low = (decoded(f"{channels};16{each}") for each in ("BL" if order == "B" else "LB"))
    return np.asarray(high.astype(np.uint16) << 8 | low)


def _with_layout(tile: Any, layout: str) -> Any:
    if tile.codec_name == "ppm":
        return tile._replace(codec_name="raw", args=(layout, 0, 1))
    return tile._replace(args=layout if isinstance(tile.args, str) else (layout, *tile.args[1:]))


def converted(pixels: Array, height: int, width: int, channels: int) -> Array:
    """The pixels in another size and with other channels, by the rules that Pillow follows for 8 bits."""
    has_alpha, wants_alpha = pixels.shape[-1] % 2 == 0, channels % 2 == 0
    colour, opacity = (pixels[..., :-1], pixels[..., -1:] / 255) if has_alpha else (pixels, None)
    if channels < 3 and colour.shape[-1] == 3:
        colour = (colour @ _LUMA)[..., None]
    if opacity is not None and not wants_alpha:
        colour, opacity = colour * opacity + 255 * (1 - opacity), None
    if pixels.shape[:2] != (height, width):
        if opacity is None:
            colour = _resized(colour, height, width)
        else:
            # What is transparent must not tint its neighbours.
            colour, opacity = _resized(colour * opacity, height, width), _resized(opacity, height, width)
            colour = np.divide(colour, opacity, out=np.zeros_like(colour), where=opacity > 0)
    result = np.full((height, width, channels), 255, np.float32)
    result[..., : channels - wants_alpha] = colour
    if opacity is not None:
        result[..., -1:] = 255 * opacity
    return result.clip(0, 255, out=result)


def _resized(pixels: Array, height: int, width: int) -> Array:
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, -1, 0))
    return np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes])
