"""Images of more than 8 bits, of more than three bands, of several pages, and HEIC."""

import json
import shutil
from dataclasses import replace
from io import BytesIO

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
from helpers import FIXTURES, ROW, contents, reported, write, write_image, yolo_pair
from PIL import Image
from test_serve import running

from frcnn import Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.images.decoding import load_image, read_header
from frcnn.images.depth import PixelRange
from frcnn.images.large_image import LargeImage
from frcnn.weights.model_file import load_model, save_model

RAMP = np.tile(np.linspace(0, 1, 100), (50, 1))
COLOURS = np.dstack([RAMP, 1 - RAMP, RAMP**2])
DEPTHS = {
    "10 bits": lambda unit: (1023 * unit).round().astype(np.uint16),
    "12 bits": lambda unit: (4095 * unit).round().astype(np.uint16),
    "thermal": lambda unit: (29_000 + 900 * unit).round().astype(np.uint16),
    "signed": lambda unit: (2000 * unit - 1000).round().astype(np.int16),
    "32 bits": lambda unit: (5e6 * unit).round().astype(np.int32),
    "degrees": lambda unit: (20.5 + 15 * unit).astype(np.float32),
    "tiny floats": lambda unit: 1e-4 * unit,
}


def assert_close(image, unit, levels=1.01):
    expected = 255 * (unit if unit.ndim == 3 else unit[..., None])
    assert np.abs(np.asarray(image, float) - expected).max() <= levels


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("unit", [RAMP, COLOURS], ids=["grey", "colour"])
def test_every_depth_keeps_its_contrast(tmp_path, depth, unit):
    values = DEPTHS[depth](unit)
    tifffile.imwrite(
        tmp_path / "a.tif", values, compression="lzw", photometric="rgb" if unit.ndim == 3 else None
    )
    sources = [values, tmp_path / "a.tif"]
    if values.dtype == np.uint16:
        sources.append(write(tmp_path / "a.png", imagecodecs.png_encode(values)))
    for source in sources:
        assert_close(load_image(source), unit)
    assert_close(LargeImage(tmp_path / "a.tif").region((50, 0, 100, 50), (50, 50)), unit[:, 50:])


@pytest.mark.parametrize("stray", [1.002, -0.01, 900, np.nan, np.inf, -3e38])
def test_one_stray_float_changes_no_other_pixel(stray):
    dim = 0.6 * COLOURS.astype(np.float32)
    spoiled = dim.copy()
    spoiled[0, 0] = stray
    assert_close(np.asarray(load_image(spoiled))[1:], dim[1:])


def test_a_hot_pixel_does_not_darken_the_image():
    values = DEPTHS["12 bits"](RAMP)
    values[0, 0] = 65535
    assert_close(np.asarray(load_image(values))[1:], RAMP[1:])


def test_a_trained_range_keeps_dark_images_dark_and_yields_to_another_scale():
    trained = PixelRange(0, 4095)
    assert_close(load_image(DEPTHS["12 bits"](RAMP / 10), trained), RAMP / 10)
    for other in (RAMP.astype(np.float32), DEPTHS["thermal"](RAMP), (65535 * RAMP).astype(np.uint16)):
        assert_close(load_image(other, trained), RAMP)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("planar", [False, True])
def test_of_many_bands_the_first_three_are_used_and_that_is_said(tmp_path, dtype, planar):
    bands = (np.dstack([COLOURS, RAMP, RAMP]) * np.iinfo(dtype).max).round().astype(dtype)
    layout = "separate" if planar else "contig"
    stored = np.moveaxis(bands, 2, 0) if planar else bands
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=layout)
    write(tmp_path / "a.txt", ROW)
    assert_close(load_image(tmp_path / "a.tif"), COLOURS)
    assert "a.tif: has 5 bands" in reported(load_dataset(tmp_path))


def test_a_deep_tiff_is_turned_upright(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEPTHS["12 bits"](RAMP), extratags=[(274, "H", 1, 6)])
    assert read_header(str(tmp_path / "a.tif"))[:2] == (50, 100)
    assert_close(load_image(tmp_path / "a.tif"), np.rot90(RAMP, -1))


def thermal(path):
    """An 8-bit image's levels, in a narrow band of 16 bits."""
    return 30_000 + 4 * np.asarray(Image.open(path), np.uint16)


def test_training_finds_the_range_of_the_set_and_prediction_uses_it(trained, few, tmp_path):
    data = shutil.copytree(few, tmp_path / "set")
    for path in data.glob("*/images/*.jpg"):
        tifffile.imwrite(path.with_suffix(".tif"), thermal(path), photometric="rgb")
        path.unlink()
    run = Detector(trained.model, "cpu").train(data, out=tmp_path / "run", epochs=1, imgsz=128, lr=1e-4)
    detector = Detector(run.model, "cpu")
    assert detector.model.spec.pixel_range == pytest.approx([30_000, 31_020], abs=60)
    assert np.asarray(Image.open(run.folder / "train-batch.jpg")).std() > 30
    assert detector.val(data) == run.scores
    assert run.scores.AP50 > 0.5 * trained.scores.AP50


@pytest.fixture(scope="module")
def for_thermal(trained, tmp_path_factory):
    """The trained model, as if it had learned from `thermal` images."""
    model = load_model(trained.model)
    path = tmp_path_factory.mktemp("thermal") / "m.safetensors"
    save_model(model, path, replace(model.spec, pixel_range=[30_000, 31_020]))
    return Detector(path, "cpu", precision="float32")


def test_prediction_tiles_serving_and_exports_apply_the_same_range(for_thermal, trained, shapes, tmp_path):
    photo = shapes / "test/images/test-000.jpg"
    tifffile.imwrite(tmp_path / "a.tif", thermal(photo), photometric="rgb")
    plain = Detector(trained.model, "cpu", precision="float32")
    for options in ({}, {"tile": 100}):
        found = for_thermal.predict(tmp_path / "a.tif", **options)
        assert found.to_dict()["detections"] == plain.predict(photo, **options).to_dict()["detections"] != []
    found = for_thermal.predict(tmp_path / "a.tif")
    assert np.array_equal(found.draw(), found.draw(photo))
    with running(for_thermal) as client:
        answer = client.post("/predict", content=(tmp_path / "a.tif").read_bytes()).json()
    assert answer["detections"] == found.to_dict()["detections"]

    path = for_thermal.export(to="onnx", out=tmp_path / "m.onnx")
    boxes, _, _ = onnxruntime.InferenceSession(path).run(None, {"image": thermal(photo).astype(np.float32)})
    np.testing.assert_allclose(boxes, found.boxes, atol=0.5)
    np.testing.assert_allclose(Detector(path).predict(tmp_path / "a.tif").boxes, found.boxes, atol=0.01)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_every_page_of_a_stack_is_predicted(for_thermal, cli, shapes, tmp_path, depth):
    photos = sorted((shapes / "test/images").iterdir())[:3]
    with tifffile.TiffWriter(tmp_path / "stack.tif") as stack:
        for photo in photos:
            stack.write(
                thermal(photo) if depth is np.uint16 else np.asarray(Image.open(photo)), photometric="rgb"
            )
        stack.write(np.zeros((8, 8), np.uint8), subfiletype=1)  # a thumbnail
    pages = for_thermal.predict(tmp_path / "stack.tif")
    assert [found.names for found in pages] == [found.names for found in for_thermal.predict(photos)]
    assert np.array_equal(pages[2].draw(), pages[2].draw(photos[2]))

    done = cli("predict", for_thermal.path, tmp_path / "stack.tif", "--json", "--out", "out")
    assert [json.loads(line)["frame"] for line in done.out.splitlines()] == [0, 1, 2]
    assert sorted(path.name for path in (tmp_path / "cwd/out").glob("*.jpg")) == [
        f"stack-page{n}.jpg" for n in range(3)
    ]
    with pytest.raises(FrcnnError, match="a stack of several images"):
        for_thermal.predict(BytesIO((tmp_path / "stack.tif").read_bytes()))


def test_heic_is_read_upright_and_gives_way_to_its_jpeg(tmp_path):
    """The fixture is stored as 100x50 with a white box at 10, 5 to 40, 20, and turned a quarter clockwise."""
    for name in ("a.HEIC", "b.heic"):
        write(shutil.copy(FIXTURES / "turned.heic", tmp_path / name).with_suffix(".txt"), ROW)
    write_image(tmp_path / "b.jpg")
    assert list(contents(load_dataset(tmp_path))["all"]) == ["a.HEIC", "b.jpg"]
    image = load_image(tmp_path / "a.HEIC")
    assert (image.size, read_header(str(tmp_path / "a.HEIC"))[:2]) == ((50, 100), (50, 100))
    assert image.convert("L").point(lambda level: 255 * (level > 128)).getbbox() == (30, 10, 45, 40)


def test_an_image_of_a_type_that_is_not_read_is_named(cli, trained, tmp_path):
    yolo_pair(tmp_path / "set", "a.jpg")
    write(write_image(tmp_path / "set/b.dng", format="TIFF").with_suffix(".txt"), ROW)
    assert "b.dng: not an image, or one of an unsupported type" in reported(load_dataset(tmp_path / "set"))
    done = cli("predict", trained.model, tmp_path / "set", "--json")
    assert (done.status, "b.dng" in done.err, done.json()["width"]) == (1, True, 100)
