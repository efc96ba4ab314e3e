"""`run -o` to images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 3), np.uint8)
NEGATIVE = "input x: [N, H, W, 3]\noutput y = 255 - x"


@pytest.fixture(autouse=True)
def photos(in_an_empty_folder):
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/y-0.png")
    Image.fromarray(255 - PIXELS).save("in/y-1.png")


def pixels(file):
    with Image.open(file) as image:
        return np.asarray(image)


def written():
    return sorted(file.relative_to("out").as_posix() for file in Path("out").rglob("*.png"))


def test_one_image_in_and_out(graphdl, backend):
    assert graphdl(f"run m.dlm --input x=in/y-0.png -o OUT.PNG --backend {backend.name}", NEGATIVE).status == 0
    np.testing.assert_array_equal(pixels("OUT.PNG"), 255 - PIXELS)


def test_a_folder_in_and_out(graphdl):
    assert graphdl("run m.dlm --data in -o out", NEGATIVE + "\noutput red = x[..., 0]").status == 0
    assert written() == ["red/y-0.png", "red/y-1.png", "y/y-0.png", "y/y-1.png"]
    np.testing.assert_array_equal(pixels("out/y/y-1.png"), PIXELS)
    np.testing.assert_array_equal(pixels("out/red/y-0.png"), PIXELS[..., 0])


def test_a_table_names_the_file_of_each_row(graphdl):
    graphdl("run m.dlm --data in -o a.csv", "input x: [N, H, W, 3]\noutput corner = x[:, 0, 0, 0]")
    rows = ['"file","corner"', f'"in/y-0.png",{PIXELS[0, 0, 0]}', f'"in/y-1.png",{255 - PIXELS[0, 0, 0]}']
    assert Path("a.csv").read_text().splitlines() == rows


def test_values_are_rounded_and_clipped_but_never_stretched(graphdl):
    assert "clipped" in graphdl("run m.dlm -o a.png", "output y = [[-5, 0.4, 99.6, 300]]").err
    assert pixels("a.png").tolist() == [[0, 0, 100, 255]]
    assert "multiply it by 255" in graphdl("run m.dlm -o a.jpg", "output y = [[0, 0.9]]").err
    assert pixels("a.jpg").max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        "--input x=in/y-0.png -o in/y-0.png",
        "--input x=linked/y/y-0.png -o linked",
        "--data linked/y -o linked",
        "--data in -o in",
        "--data in -o in/out",
        "--data in -o in/../in/y-1.png",
        "--data in -o linked",
    ],
)
def test_inputs_are_never_written_over(graphdl, options):
    Path("linked/y").mkdir(parents=True)
    Path("linked/y/y-0.png").hardlink_to("in/y-0.png")
    assert "the model's own data" in graphdl(f"run m.dlm {options}", NEGATIVE).err
    np.testing.assert_array_equal(pixels("in/y-0.png"), PIXELS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("output y = [1, 2]", "[2] is not an image"),
        ("output y = eye(2); output z = eye(2)", "the outputs are y, z"),
        ("output y = ones([2, 4, 4, 1])", "but y has 2"),
        ("output y = ones([4, 4, 4])", "alpha channel"),
        ("output y = sqrt(-eye(2))", "NaN"),
    ],
)
def test_what_is_not_one_image(graphdl, model, message):
    outcome = graphdl("run m.dlm -o a.jpg", model)
    assert (outcome.status, message in outcome.err, Path("a.jpg").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("extra", "names"),
    [
        ("cats/tom.v2.bmp", ["y/cats/tom.v2.png", "y/y-0.png", "y/y-1.png"]),
        ("y-0.bmp", ["y/y-0-0.png", "y/y-0-1.png", "y/y-1-2.png"]),
    ],
)
def test_images_keep_their_names_and_none_is_lost(graphdl, extra, names):
    Path("in/cats").mkdir()
    Image.fromarray(PIXELS).save(f"in/{extra}")
    graphdl("run m.dlm --data in -o out", NEGATIVE)
    assert written() == names


def test_rows_with_no_file_are_numbered(graphdl):
    graphdl("run m.dlm -o out", "output y = 9 * ones([2, 4, 4, 1])")
    assert written() == ["y-0.png", "y-1.png"]


def test_a_quoted_name_is_no_folder_or_drive(graphdl):
    graphdl("run m.dlm -o out", "output `c:x/y` = 9 * eye(4)")
    assert written() == ["c%3Ax%2Fy.png"]
