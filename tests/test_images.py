"""Images as cameras, microscopes and the web deliver them."""

import numpy as np
import pytest
from helpers import ROW, coco_json, contents, reported, write, write_image, yolo_pair
from PIL import Image, ImageDraw, ImageOps

from frcnn.datasets.discovery import load_dataset
from frcnn.images.decoding import load_fitted, load_image, read_header
from frcnn.images.drawing import draw_boxes
from frcnn.images.large_image import LargeImage


def marked(path, orientation):
    """Stored as 100x50, with a white box at 10, 5 to 40, 20."""
    image = Image.new("RGB", (100, 50))
    exif = Image.Exif()
    ImageDraw.Draw(image).rectangle((10, 5, 39, 19), "white")
    exif[0x0112] = orientation
    image.save(path, exif=exif, quality=95)
    return path


def white_box(image):
    return image.convert("L").point(lambda value: 255 * (value > 128)).getbbox()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_images_are_upright_and_invalid_orientations_are_ignored(tmp_path, suffix, orientation):
    path = marked(tmp_path / f"a.{suffix}", orientation)
    expected = ImageOps.exif_transpose(Image.open(marked(tmp_path / "reference.png", orientation)))
    for source in (path, Image.open(path), load_image(path)):
        assert (load_image(source).size, white_box(load_image(source))) == (
            expected.size,
            white_box(expected),
        )
    assert read_header(str(path))[:2] == load_fitted(path, 10)[1] == expected.size


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_is_ignored(tmp_path):
    assert load_image(
        write_image(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense")
    ).size == (100, 50)


def test_real_photos_of_one_scene_come_out_alike(real_data):
    first, *others = (
        np.asarray(load_fitted(path, 64)[0], float) for path in sorted(real_data.glob("exif/*.jpg"))
    )
    assert [np.abs(other - first).mean() < 4 for other in others] == [True] * 3


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_labels_follow_a_rotated_image(tmp_path, orientation, drawn_on):
    upright = x1, y1, x2, y2 = white_box(load_image(marked(tmp_path / "a.jpg", orientation)))
    box, size = (
        ((10, 5, 30, 15), (100, 50)) if drawn_on == "stored" else ((x1, y1, x2 - x1, y2 - y1), (50, 100))
    )
    write(tmp_path / "x.json", coco_json({"a.jpg": [(1, *box)]}, {1: "x"}, size))
    dataset = load_dataset(tmp_path)
    assert contents(dataset)["all"]["a.jpg"] == [("x", *upright)]
    assert ("turned with it" in reported(dataset)) == (drawn_on == "stored")


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "WEBP", "PNG", "MPO", "BMP", "TIFF")),
        *((mode, "PNG") for mode in ("L", "LA", "P", "RGBA", "I;16")),
        *((mode, "TIFF") for mode in ("CMYK", "I;16", "I;16B", "F")),
        ("CMYK", "JPEG"),
    ],
)
def test_content_decides_how_an_image_is_decoded(tmp_path, mode, kind):
    grey = np.tile(np.linspace(0, 200, 100).astype(np.uint8), (50, 1))
    deep = {
        "I;16": grey.astype("<u2") * 257,
        "I;16B": (grey * np.uint16(257)).astype(">u2"),
        "F": grey / np.float32(255),
    }
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)
    image.save(
        tmp_path / "a.JPG", kind, **({"save_all": True, "append_images": [image]} if kind == "MPO" else {})
    )
    write(tmp_path / "a.txt", ROW)
    (sample,) = load_dataset(tmp_path).splits["all"]
    decoded = np.asarray(load_image(sample.image), int)
    assert decoded.shape == (50, 100, 3)
    assert np.abs(decoded - grey[..., None]).max() <= 5  # the lossy formats
    assert np.array_equal(load_image(Image.open(sample.image)), decoded)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.8])
def test_a_truncated_image_is_reported_and_left_out(tmp_path, suffix, share, monkeypatch):
    monkeypatch.setattr("frcnn.datasets.fixing._DECODE_ALL_IMAGES", 0)  # as in a set too large to decode
    for name in ("a.jpg", f"b.{suffix}"):
        yolo_pair(tmp_path, name)
    whole = (tmp_path / f"b.{suffix}").read_bytes()
    write(tmp_path / f"b.{suffix}", whole[: int(share * len(whole))])
    write(tmp_path / "a.jpg", (tmp_path / "a.jpg").read_bytes() + b"a phone's trailer")
    dataset = load_dataset(tmp_path)
    assert list(contents(dataset)["all"]) == ["a.jpg"]
    assert f"b.{suffix}: " in reported(dataset)


def test_an_image_damaged_in_the_middle_is_reported(tmp_path):
    for name in ("a.png", "b.png"):
        yolo_pair(tmp_path, name)
    whole = (tmp_path / "b.png").read_bytes()
    write(tmp_path / "b.png", whole[:200] + b"\xff" * 2000 + whole[2200:])
    assert "b.png: cannot read the image" in reported(load_dataset(tmp_path))


@pytest.mark.parametrize("names", [("猫", "狗"), ("고", "양"), ("é", "ж"), ("a", "A")])
def test_names_in_pictures_are_letters_and_not_blanks(names):
    box = np.array([[20, 40, 90, 90]], np.float32)
    label = np.array([0])
    pictures = {draw_boxes(Image.new("RGB", (100, 100)), box, label, [name]).tobytes() for name in names}
    assert len(pictures) == 2


def test_a_pngs_exif_counts_when_it_follows_the_pixels(tmp_path):
    expected = load_image(marked(tmp_path / "before.png", 6))
    content = (tmp_path / "before.png").read_bytes()
    start = content.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(content[start : start + 4])
    path = write(
        tmp_path / "after.png", content[:start] + content[end:-12] + content[start:end] + content[-12:]
    )
    assert read_header(str(path))[:2] == expected.size == (50, 100)
    for source in (path, Image.open(path)):
        assert np.array_equal(load_image(source), expected)


@pytest.mark.parametrize(("name", "corner"), [("a.png", 255), ("a.webp", 255), ("a.tif", 0)])
def test_a_transparent_background_is_white(tmp_path, name, corner):
    image = Image.new("RGBA", (20, 20))
    image.paste((0, 0, 0, 255), (5, 5, 15, 15))
    image.save(tmp_path / name, lossless=True)
    for pixels in (load_image(tmp_path / name), LargeImage(tmp_path / name).region((0, 0, 20, 20), (20, 20))):
        assert (pixels.getpixel((0, 0)), pixels.getpixel((10, 10))) == ((corner,) * 3, (0, 0, 0))
