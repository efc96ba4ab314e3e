"""Images with over 8 bits a channel keep every level. Pillow cannot write most of them, so the tests do."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from graphdl.graph import N
from graphdl.graph.model import Input

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 65536, (4, 6, 4)).astype(np.uint16)
COUNTS[0, :2] = [[65535], [3]]


def png(counts, transparent=None):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = counts.shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in counts)
    key = b"" if transparent is None else chunk(b"tRNS", transparent.astype(">u2").tobytes())
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + key + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def tiff(counts, photometric, bits=16, order="<", packed=False, orientation=1):
    height, width, channels = counts.shape
    body = counts.astype(f"{order}u2").tobytes()
    if bits == 12:
        body = bytes.fromhex("".join(f"{count:03x}" for count in counts.flat))
    body = zlib.compress(body) if packed else body
    body += b"\0" * (len(body) % 2)
    tags = {256: width, 257: height, 258: bits, 259: 8 if packed else 1, 262: photometric, 273: 8, 274: orientation}
    tags |= {277: channels, 278: height, 279: len(body)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.fixture
def pixels(model, tmp_path):
    def read(*files, shape):
        paths = [tmp_path / f"{at}.{ending}" for at, (ending, _) in enumerate(files)]
        for path, (_, content) in zip(paths, files, strict=True):
            path.write_bytes(content)
        found = model(Input("x", (N, *shape))).fit({"x": paths}).train.arrays["x"]
        assert found.dtype == np.float32
        return found

    return read


def assert_levels(found, expected):
    """To a fortieth of one of 65,536 levels."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png(pixels, channels):
    counts = COUNTS[..., :channels]
    (found,) = pixels(("png", png(counts)), shape=counts.shape)
    assert_levels(found, counts / 257)
    assert found.max() == 255


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("channels", "photometric"), [(1, 1), (3, 2)])
def test_tiff(pixels, channels, photometric, order, packed):
    counts = COUNTS[..., :channels]
    assert_levels(pixels(("tif", tiff(counts, photometric, 16, order, packed)), shape=counts.shape)[0], counts / 257)
    turned = np.rot90(counts, -1)
    assert_levels(pixels(("tif", tiff(counts, photometric, 16, order, packed, 6)), shape=turned.shape)[0], turned / 257)


@pytest.mark.parametrize("packed", [False, True])
def test_12_bits_and_white_is_zero(pixels, model, tmp_path, packed):
    grey = COUNTS[..., :1]
    for content, expected in [
        (tiff(grey >> 4, 1, bits=12, packed=packed), (grey >> 4) / 4095 * 255),
        (tiff(grey, 0, packed=packed), 255 - grey / 257),
    ]:
        assert_levels(pixels(("tif", content), shape=grey.shape)[0], expected)
        with Image.open(tmp_path / "0.tif") as image:
            assert_levels(model(Input("x", grey.shape)).fit({"x": image}).train.arrays["x"], expected)


def test_cmyk(pixels):
    ink = COUNTS / 65535
    assert_levels(pixels(("tif", tiff(COUNTS, 5)), shape=(4, 6, 3))[0], 255 * (1 - ink[..., :3]) * (1 - ink[..., 3:]))


@pytest.mark.parametrize(("magic", "channels"), [("P5", 1), ("P6", 3)])
@pytest.mark.parametrize("white", [1023, 65535])
def test_pnm(pixels, magic, channels, white):
    counts = COUNTS[..., :channels] & white
    content = f"{magic} 6 4 {white}\n".encode() + counts.astype(">u2").tobytes()
    np.testing.assert_allclose(pixels(("ppm", content), shape=counts.shape)[0], counts / white * 255, atol=0.002)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_level_is_white(pixels, channels):
    counts = COUNTS[..., :channels]
    expected = counts / 257
    expected[2, 3] = 255
    assert_levels(pixels(("png", png(counts, counts[2, 3])), shape=counts.shape)[0], expected)


@pytest.mark.parametrize("wanted", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_channels_and_sizes_change_as_they_do_for_8_bits(pixels, tmp_path, channels, wanted):
    shallow = (COUNTS[..., :channels] >> 9).astype(np.uint8) + 128
    Image.fromarray(shallow.squeeze()).save(tmp_path / "shallow.png")
    files = ("png", (tmp_path / "shallow.png").read_bytes()), ("png", png(shallow.astype(np.uint16) * 257))
    by_pillow, found = pixels(*files, shape=(3, 4, wanted))
    np.testing.assert_allclose(found, by_pillow, atol=2.5)
