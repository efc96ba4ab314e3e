"""Images to pixels: upright, from 0 to 255, and in the size and channels that an input declares."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from graphdl._util.wording import counted, one_line
from graphdl.data.readers import images_16bit
from graphdl.data.threads import map_in_threads, thread_count
from graphdl.errors import GraphdlError
from graphdl.graph import Array, bind, show
from graphdl.graph.model import Input

Picture = Path | Image.Image
T = TypeVar("T")

MOST_PIXELS = 120_000_000
MOST_BYTES = 10_000_000_000
# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class _Form(NamedTuple):
    height: int
    width: int
    channels: int


def read_images(pictures: Sequence[Picture], spec: Input, sizes: Mapping[str, int], version: int) -> tuple[Array, int]:
    """The pixels, `[count, height, width, channels]`, and how many of the pictures had to be resized.

    They are uint8, or float32 if some picture has over 8 bits a channel. Version 1 kept only the top 8 of 16.
    """
    # Pillow warns of odd metadata, which is not used, and of large images, which have their own limit here.
    with warnings.catch_warnings(action="ignore"):
        form = _form_for(spec, sizes, pictures)
        pixels = {"uint8": _room_for(len(pictures), form, "uint8", spec)}
        is_deep, lock = np.zeros(len(pictures), bool), threading.Lock()

        def decode(row: int) -> bool:
            with _opened(pictures[row]) as image:
                if version == 1 or not images_16bit.is_deep(image):
                    is_resized = _own_form(image)[:2] != form[:2]
                    pixels["uint8"][row] = np.asarray(_converted(image, form)).reshape(form)
                    return is_resized
                with lock:
                    if "float32" not in pixels:
                        pixels["float32"] = _room_for(len(pictures), form, "float32", spec)
                levels = images_16bit.levels(image)
            pixels["float32"][row], is_deep[row] = images_16bit.converted(levels, *form), True
            return bool(levels.shape[:2] != form[:2])

        resized = sum(_in_threads(decode, len(pictures)))
    if not is_deep.any():
        return pixels["uint8"], resized
    np.copyto(pixels["float32"], pixels["uint8"], where=~is_deep[:, None, None, None])
    return pixels["float32"], resized


def _room_for(count: int, form: _Form, dtype: str, spec: Input) -> Array:
    if count * math.prod(form) * np.dtype(dtype).itemsize > MOST_BYTES:
        amount = f"{counted(count, 'image')} of {show(form)}"
        raise GraphdlError(f"{amount} are over the limit of {MOST_BYTES:,} bytes", spec.span, [_declare(spec)])
    return np.empty((count, *form), dtype)


def _in_threads(work: Callable[[int], T], count: int) -> list[T]:
    step = max(1, min(64, count // (4 * thread_count())))
    parts = map_in_threads(lambda at: list(map(work, range(count)[at : at + step])), range(0, count, step), math.inf)
    return [result for part in parts for result in part]


def _declare(spec: Input) -> str:
    return f"images are resized to a declared size, such as `input {spec.name}: [N, 64, 64, 3]`"


def _form_for(spec: Input, sizes: Mapping[str, int], pictures: Sequence[Picture]) -> _Form:
    """The declared sizes, and the pictures' own in place of those that are names."""
    declared = bind(spec.shape[spec.has_rows :], sizes)[-3:]
    known = [dim if isinstance(dim, int) else None for dim in declared]
    height, width, channels = (*known, 1)[:3] if len(known) > 1 else (None, None, None)
    if not declared or channels not in (None, *_MODES):
        message = f"the input {spec.name} is declared {show(spec.shape)}, which cannot hold images"
        raise GraphdlError(message, spec.span, ["images are [N, height, width, channels], with 1 to 4 channels"])
    if height and width and channels:
        return _Form(height, width, channels)
    found: dict[tuple[int, int], Picture] = {}
    forms = _in_threads(lambda row: _peek(pictures[row]), len(pictures))
    for picture, own in zip(pictures, forms, strict=True):
        found.setdefault((height or own.height, width or own.width), picture)
        if len(found) > 1:
            both = " but ".join(f"{_name(each)} is {high} high and {wide} wide" for (high, wide), each in found.items())
            raise GraphdlError(f"the images for {spec.name} differ in size: {both}", spec.span, [_declare(spec)])
    ((height, width),) = found
    if len(known) == 1:
        channels = next((count for count in _MODES if count * height * width == known[0]), None)
    return _Form(height, width, channels or max(own.channels for own in forms))


def _peek(picture: Picture) -> _Form:
    with _opened(picture) as image:
        return _own_form(image)


def _name(picture: Picture) -> str:
    return one_line(str(picture)) if isinstance(picture, Path) else "the image"


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    """Whatever goes wrong in reading the picture names it."""
    name = _name(picture)
    too_large = GraphdlError(f"{name} is over the limit of {MOST_PIXELS:,} pixels in an image")
    try:
        with ExitStack() as stack:
            if isinstance(picture, Path):
                # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that is on its side.
                image: Image.Image = Image.open(stack.enter_context(picture.open("rb")), formats=_FORMATS)
            else:
                image = picture.copy()
                image.info[images_16bit.TAGS] = images_16bit.tiff_tags(picture)
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            # The further frames of a camera's JPEG are previews and depth maps.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise GraphdlError(f"{name} holds several frames or pages", notes=["save each as its own image"])
            if image.mode in ("F", "I") and (image.format, image.mode) != ("PPM", "I"):
                message = f"{name} holds signed or 32-bit numbers, which have no set range from black to white"
                raise GraphdlError(message, notes=["give them as a .npy array"])
            yield image
    except (GraphdlError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise GraphdlError(f"{name} is damaged, or is not a PNG, JPEG, BMP, GIF, TIFF, WebP or PNM image") from None
    # A damaged file surfaces as any of a dozen errors from the decoders.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise GraphdlError(f"cannot read {name}: {error.strerror}") from None
        raise GraphdlError(f"{name} is damaged: {one_line(str(error))[:200]}") from None


def _own_form(image: Image.Image) -> _Form:
    # Pillow gives a TIFF's size upright already.
    is_on_its_side = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    height, width = image.size if is_on_its_side else image.size[::-1]
    is_grey = image.mode[0] != "P" and Image.getmodebase(image.mode) == "L"
    return _Form(height, width, 1 if is_grey else 3)


def _converted(image: Image.Image, form: _Form) -> Image.Image:
    # A large JPEG decodes several times faster at a fraction of its size.
    image.draft(None, (4 * max(form[:2]),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    mode = _MODES[form.channels]
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16 bits at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if not mode.endswith("A"):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode).resize((form.width, form.height), Image.Resampling.BILINEAR)
