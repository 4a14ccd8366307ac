"""Large images: where they are cut, what training sees, and how the tiles' detections are joined."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, sample, tiny_model, train_options, write, write_image
from PIL import Image, ImageDraw, ImageOps

import frcnn
from frcnn import Detector, FrcnnError
from frcnn.config import DetectOptions, checked
from frcnn.datasets.dataset import Kind
from frcnn.datasets.discovery import load_dataset
from frcnn.images import decoding, large_image
from frcnn.images.large_image import LargeImage
from frcnn.images.resizing import ResizeRule
from frcnn.images.tiling import Tiling
from frcnn.inference import streaming
from frcnn.inference.batching import Network
from frcnn.inference.predictor import Predictor
from frcnn.inference.streaming import Found
from frcnn.training.crop_plan import Cropping, choose_cropping
from frcnn.training.crops import plan_crops, write_crops
from frcnn.utils.boxes import touching
from frcnn.weights.transfer import preset_spec


def cut_crops(samples, tiling, side, folder, **options):
    return write_crops(
        plan_crops(samples, Cropping(tiling, side), folder), tiling, ResizeRule(side), **options
    )


def scattered(seed, size, sides):
    """Boxes that do not touch, some of them at the image's border."""
    rng = np.random.default_rng(seed)
    boxes = np.zeros((0, 4), np.float32)
    for side in sides:
        extent = np.minimum(side * rng.uniform(0.6, 1, 2), size)
        corner = np.clip(rng.uniform(-20, size), 0, size - extent)
        box = np.array([[*corner, *(corner + extent)]], np.float32).round()
        if not len(touching(box + np.array([-2, -2, 2, 2]), boxes).first):
            boxes = np.vstack([boxes, box])
    return boxes


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("largest_known", [True, False])
def test_each_object_comes_out_once_and_whole(seed, largest_known, monkeypatch):
    """The network is replaced by one that reports every piece of an object, and is surest of small pieces."""
    rng = np.random.default_rng(seed)
    size = rng.integers(300, 1800, 2)
    tile = int(rng.integers(130, 400))
    boxes = scattered(seed, size, [*([700, 300, 150] if seed % 2 else []), *rng.uniform(10, 90, 150)])

    def detect(self, batch, request):
        for item in batch:
            pieces = boxes.clip(np.tile(item.box[:2], 2), np.tile(item.box[2:], 2))
            shares = (pieces[:, 2:] - pieces[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
            pieces = (pieces + rng.uniform(-0.4, 0.4, pieces.shape))[shares > 0].astype(np.float32)
            scores = (1 - shares[shares > 0] / 2).astype(np.float32)
            yield Found(pieces, scores, np.zeros(len(pieces), np.int64), None)

    monkeypatch.setattr(Network, "_detect", detect)
    largest = 1.2 * (boxes[:, 2:] - boxes[:, :2]).max() * 256 / tile if largest_known else None
    predictor = Predictor(tiny_model(image_size=256, tile=tile, largest_object=largest), torch.float32)
    (found,) = predictor.stream([Image.new("L", tuple(size))], 0, checked(DetectOptions, {}))
    pairs = touching(found.boxes, boxes)
    assert (found.width, found.height, len(found)) == (*size, len(boxes))
    assert sorted(pairs.second[pairs.iou > 0.75]) == list(range(len(boxes)))
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGBA"), ("a.png", "P")])
def test_a_region_is_that_part_of_the_upright_image(tmp_path, orientation, name, mode, monkeypatch):
    monkeypatch.setattr(large_image, "_CHUNK", 100)
    noise = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise).resize((603, 401)).convert(mode).save(tmp_path / name, exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name)).convert("RGB")
    image = LargeImage(tmp_path / name, 0.4)
    box = (30.5, 100, 330.5, upright.height)
    assert image.size == upright.size
    expected = np.asarray(upright.resize((120, 90), Image.Resampling.BILINEAR, box), float)
    assert np.abs(np.asarray(image.region(box, (120, 90))) - expected).mean() < 1.5


def test_an_image_over_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_PIXELS", 9_999)
    Image.new("L", (100, 100)).save(tmp_path / "a.png")
    with pytest.raises(FrcnnError, match=r"a\.png: the image has over 9,999 pixels"):
        LargeImage(write(tmp_path / "a.png", (tmp_path / "a.png").read_bytes()[:60]))


def test_crops_keep_their_boxes_on_their_objects_and_few_are_empty(tmp_path):
    boxes = np.vstack([scattered(0, np.array([500, 500]), [40] * 30), [[900, 300, 1500, 800]]])
    picture = Image.new("RGB", (3000, 2000))
    for x1, y1, x2, y2 in boxes:
        ImageDraw.Draw(picture).rectangle([x1, y1, x2 - 1, y2 - 1], "red")
    picture.save(tmp_path / "a.png")
    source = sample(boxes, picture.size, str(tmp_path / "a.png"))
    crops = cut_crops([source], Tiling(512, 256, 360), 192, tmp_path / "crops")
    labelled = [crop for crop in crops if crop.has_objects]
    assert len(crops) == round(1.5 * len(labelled))
    for crop in crops:
        red = np.asarray(Image.open(crop.image))[..., 0] > 127
        assert red.shape == (crop.height, crop.width)
        assert max(red.shape) == 192
        for x1, y1, x2, y2 in crop.boxes.round().astype(int):
            assert red[y1:y2, x1:x2][1:-1, 1:-1].all()
        for x1, y1, x2, y2 in crop.boxes.round().astype(int):
            red[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
        assert not red.any()
    late = cut_crops([source, replace(source)], Tiling(512, 256, 360), 192, tmp_path / "late", deadline=0)
    assert {Path(crop.image).name[0] for crop in late} == {"0"}
    taught = np.vstack([crop.boxes[crop.kinds == Kind.PLAIN] for crop in crops])
    # The large object is taught where it is small enough for a tile's overlap.
    assert 30 < (taught[:, 2] - taught[:, 0]).max() < 64


@pytest.mark.parametrize(
    ("size", "side", "preset", "options", "tile_and_scale"),
    [
        ((640, 480), 15, "small", {}, None),  # hardly shrunk
        ((4000, 3000), 400, "small", {}, None),  # large enough when shrunk
        ((4000, 3000), 60, "small", {}, (1600, 0.4)),
        ((4000, 3000), 12, "small", {}, (640, 1)),
        ((4000, 3000), 64, "base", {}, (2048, 0.5)),
        ((4000, 3000), 12, "small", {"tile": 0}, None),
        ((4000, 3000), 12, "small", {"imgsz": 1024}, None),
        ((4000, 3000), 12, "resnet50-fpn", {}, None),
        ((4000, 3000), 12, "resnet50-fpn", {"tile": 800}, (800, 1)),
        ((4000, 3000), 400, "small", {"tile": 1000, "imgsz": 250}, (1000, 0.25)),
    ],
)
def test_tiles_follow_the_data_and_the_options(size, side, preset, options, tile_and_scale):
    samples = [sample([[0, 0, side, side]], size)]
    chosen = train_options(**options)
    cropping = choose_cropping(preset_spec(preset), samples, chosen)
    assert (cropping and (cropping.tiling.tile, cropping.tiling.scale)) == tile_and_scale


@pytest.fixture(scope="module")
def sheets(shapes, tmp_path_factory):
    """Each split's pictures side by side, twelve to a sheet."""
    folder = tmp_path_factory.mktemp("sheets")
    dataset = load_dataset(shapes)
    for split, samples in dataset.splits.items():
        for number in range(len(samples) // 12):
            sheet = Image.new("RGB", (640, 384))
            rows = []
            for cell, own in enumerate(samples[12 * number :][:12]):
                corner = (cell % 4 * 160, cell // 4 * 128)
                sheet.paste(Image.open(own.image), corner)
                for label, box, _, _ in own.objects():
                    low, high = (np.reshape(box, (2, 2)) + corner) / sheet.size
                    rows.append(" ".join(map(str, [label, *(low + high) / 2, *(high - low)])))
            sheet.save(write(folder / split / f"{number}.txt", "\n".join(rows)).with_suffix(".png"))
    write(folder / "classes.txt", "\n".join(dataset.classes))
    return folder


def test_a_model_trained_on_whole_images_predicts_in_tiles_on_request(trained, shapes, sheets):
    detector = Detector(trained.model, "cpu")
    plain = detector.val(shapes, split="train").AP50  # the other splits make only one sheet each
    assert plain / 3 > detector.val(sheets, split="train").AP50
    assert plain * 0.7 < detector.val(sheets, split="train", tile=160).AP50


def test_a_model_remembers_its_tiles(trained, sheets, tmp_path, cli):
    done = cli(
        "train", sheets, "--model", trained.model, "--tile", 320, "--imgsz", 256, "--epochs", 1, "--json"
    )
    assert "overlapping tiles of 320 px" in done.err
    run = done.json()
    assert (run["val"]["images"], run["val"]["AP50"] > 0.2) == (1, True)
    assert cli("val", run["model"], sheets, "--json").json() == run["val"]
    assert cli("val", run["model"], sheets, "--tile", 0, "--json").json()["AP50"] < run["val"]["AP50"] * 0.8

    again = Detector(run["model"], "cpu").train(sheets, out=tmp_path / "again", time=1)
    spec = json.loads((again.folder / "config.json").read_text())["model"]
    assert (spec["tile"], spec["image_size"]) == (320, 256)

    broken = write(tmp_path / "broken.png", b"no image")
    done = cli("predict", run["model"], broken, sheets / "test", "--json")
    assert (done.status, done.json()["width"]) == (1, 640)


@pytest.mark.parametrize(("most_pixels", "is_early"), [(5000, True), (4999, False)])
def test_the_next_image_is_decoded_early_if_it_is_small_enough(most_pixels, is_early, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_MOST_PIXELS_AHEAD", most_pixels)
    files = [write_image(tmp_path / f"{number}.png", (100, 50)) for number in range(3)]
    begun = {file: threading.Event() for file in files}

    def read(file):
        begun[file].set()
        return file

    images = streaming.read_large(read, files)
    assert next(images) == files[0]
    assert begun[files[1]].wait(10 if is_early else 0.1) == is_early
    assert not begun[files[2]].is_set()
    assert list(images) == files[1:]


def test_an_image_without_detections_has_an_empty_result(trained):
    found = Detector(trained.model, "cpu").predict(Image.new("RGB", (500, 90)), conf=1, tile=128)
    assert (found.boxes.shape, found.width) == ((0, 4), 500)


@pytest.mark.parametrize(
    "options", [{"tile": 1000, "imgsz": 1024}, {"tile": 300}, {"tile": 2000, "imgsz": 2048}]
)
def test_an_object_that_fills_its_image_is_still_trained_on(options, tmp_path):
    Image.new("RGB", (1000, 1000)).save(tmp_path / "a.png")
    samples = [sample([[20, 20, 990, 990]], (1000, 1000), str(tmp_path / "a.png"))]
    tiling, side, _ = choose_cropping(preset_spec("small"), samples, train_options(**options))
    crops = cut_crops(samples, tiling, side, tmp_path)
    assert any(crop.has_objects and crop.boxes.min() > 0 and crop.boxes.max() < side for crop in crops)


def test_a_large_image_with_small_objects_is_tiled_unasked(tmp_path, capsys):
    Image.new("RGB", (1600, 300)).save(
        write(tmp_path / "set/a.txt", "0 0.5 0.5 0.01 0.06").with_suffix(".png")
    )
    Detector("tiny", "cpu").train(tmp_path / "set", out=tmp_path / "run", **{**QUICK, "imgsz": None})
    assert "overlapping tiles of 640 px" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"tile": 0}, {"tile": 300}, {"imgsz": 256}, {"model": "tiny-sgd"}])
def test_anchors_describes_what_training_uses(options, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(3):
        rows = [f"0 {x:.3f} 0.5 {rng.uniform(0.006, 0.02):.4f} 0.06" for x in np.linspace(0.1, 0.9, 9)]
        write_image(write(tmp_path / f"set/{number}.txt", "\n".join(rows)).with_suffix(".png"), (1600, 300))
    options = {"model": "tiny", **options}
    fit = frcnn.anchors(tmp_path / "set", out=tmp_path / "drawn", **options)
    detector = Detector(options.pop("model"), "cpu")
    detector.train(tmp_path / "set", out=tmp_path / "run", pretrained=False, epochs=1, **options)
    spec = detector.model.spec
    assert (fit.image_size, fit.tile) == (spec.image_size, spec.tile)
    assert fit.training.anchors == np.reshape(spec.anchors, (-1, 2)).tolist()
    scale = spec.image_size / (spec.tile or 1600)
    assert np.median(fit.clustered.anchors, axis=0)[1] == pytest.approx(18 * scale, rel=0.03)
    assert Image.open(next((tmp_path / "drawn").glob("anchors-*.jpg"))).width > 1000
