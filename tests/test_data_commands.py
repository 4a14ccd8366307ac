"""check, anchors, convert and predict --save."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torchvision
from helpers import QUICK, ROW, coco_json, contents, voc_xml, write, write_image, yolo_pair
from PIL import Image
from pycocotools.coco import COCO

import frcnn
from frcnn.datasets.dataset import Kind
from frcnn.datasets.discovery import load_dataset
from frcnn.report.anchor_images import anchor_targets

NAMES = {1: "no", 2: "猫 <b>&$x$", 3: "unused", 4: "1"}


@pytest.fixture
def rich(tmp_path):
    """Everything that some format can hold: flags, odd names, an empty image, and one stem three times."""
    rows = [(1, 0, 0, 100, 50), (2, 10.25, 5.5, 20.125, 9, {"area": 99}), (4, 50, 9, 5, 5, {"difficult": 1})]
    boxes = {"x/a.jpg": [*rows, (1, 60, 20, 30, 20, {"iscrowd": 1})], "y/a.png": [], "classes.jpg": rows[:1]}
    for split, own in {"train": boxes, "val": {"a.jpg": rows[1:2]}}.items():
        for name in own:
            write_image(tmp_path / "rich" / split / name)
        write(tmp_path / "rich" / split / "labels.json", coco_json(own, NAMES))
    return tmp_path / "rich"


def test_check_prints_the_agreed_json(cli, tmp_path):
    label = yolo_pair(tmp_path / "set", "a.jpg", row=ROW * 2)
    write(tmp_path / "set/classes.txt", "cat")
    done = cli("check", tmp_path / "set", "--json")
    assert done.status == 0
    assert done.json() == {
        "format": "yolo",
        "classes": ["cat"],
        "splits": {"all": {"images": 1, "boxes": 1}},
        "problems": [{"file": str(label), "message": "box 2 (cat) of a is there twice; one is dropped"}],
    }


def test_check_lists_every_unreadable_file_and_fails(cli, tmp_path):
    for stem, row in {"a": ROW, "b": "0 20 20 9 9", "c": "x"}.items():
        yolo_pair(tmp_path / "set", f"{stem}.jpg", row=row)
    done = cli("check", tmp_path / "set")
    assert (done.status, done.out.count("ERROR")) == (1, 2)
    assert "b.txt: line 1" in done.err


def test_check_draws_samples_and_plots(cli, rich, tmp_path, recwarn):
    assert cli("check", rich, "--out", tmp_path / "out").status == 0
    pictures = {path.name for path in (tmp_path / "out").glob("[!.]*") if Image.open(path).width > 600}
    assert pictures == {"samples-train.jpg", "samples-val.jpg", "class-counts.png", "box-sizes.png"}
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


@pytest.mark.parametrize(
    ("name", "kind", "classes", "images", "boxes"),
    [
        ("bccd", "voc", 3, [205, 87, 72], 4888),
        ("aquarium", "yolo", 7, [448, 127, 63], 4817 - 2),
        ("chess", "coco", 13, [202, 58, 29], 2870 - 1),
        ("voc100", "voc", 20, [100], 273),
    ],
)
def test_real_sets_are_read_as_they_are(real_data, name, kind, classes, images, boxes):
    found = frcnn.check(real_data / name).to_dict()
    assert (found["format"], len(found["classes"])) == (kind, classes)
    assert [split["images"] for split in found["splits"].values()] == images
    assert sum(split["boxes"] for split in found["splits"].values()) == boxes


@pytest.mark.parametrize("form", ["yolo_format", "cvat_format", "coco_format_v1", "labelme_format"])
def test_the_forms_of_voc100_agree_to_a_pixel(real_data, tmp_path, form):
    """The other forms copy VOC's numbers unchanged, so their boxes start one pixel later."""
    shutil.copytree(
        real_data / "voc100/other-formats" / form, tmp_path / "labels", copy_function=shutil.copyfile
    )
    (tmp_path / "images").symlink_to(real_data / "voc100/JPEGImages")
    expected = contents(load_dataset(real_data / "voc100"))["all"]
    (found,) = contents(load_dataset(tmp_path)).values()
    assert found.keys() == expected.keys()
    for image in expected:
        ours, theirs = sorted(found[image]), sorted(expected[image])
        assert [row[0] for row in ours] == [row[0] for row in theirs]
        np.testing.assert_allclose([row[1:] for row in ours], [row[1:] for row in theirs], atol=1.01)


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
@pytest.mark.parametrize("part", [".", "train"])
def test_converting_and_back_loses_only_what_the_format_cannot_hold(cli, rich, tmp_path, to, part):
    assert cli("convert", rich / part, "--to", to, "--out", tmp_path / "there").status == 0
    frcnn.convert(tmp_path / "there", to="coco", out=tmp_path / "back")
    before, there, after = (
        load_dataset(path) for path in (rich / part, tmp_path / "there", tmp_path / "back")
    )
    assert (there.format, there.problems, list(after.splits)) == (to, [], list(before.splits))
    assert after.classes == before.classes or to == "voc"
    kinds = {"coco": [0, 1, 2], "voc": [0, 1, 1], "yolo": [0, 0, None]}[to]

    def objects(dataset, kinds):
        return {
            (split, Path(sample.image).read_bytes()): [
                (
                    dataset.classes[label],
                    np.round(box, 3).tolist(),
                    kinds[kind],
                    area if to == "coco" else None,
                )
                for label, box, kind, area in sample.objects()
                if kinds[kind] is not None
            ]
            for split, samples in dataset.splits.items()
            for sample in samples
        }

    assert objects(after, list(Kind)) == objects(before, kinds)


def test_other_libraries_open_what_convert_writes(rich, tmp_path):
    folder = frcnn.convert(rich, to="coco", out=tmp_path / "coco")
    labels = COCO(str(folder / "annotations/instances_train.json"))
    assert len(labels.anns) == 5
    assert all((folder / "images/train" / image["file_name"]).is_file() for image in labels.imgs.values())
    frcnn.convert(rich, to="voc", out=tmp_path / "VOCdevkit/VOC2012")
    _, target = torchvision.datasets.VOCDetection(tmp_path, image_set="train")[0]
    assert target["annotation"]["object"][0]["bndbox"] == {
        "xmin": "1",
        "ymin": "1",
        "xmax": "100",
        "ymax": "50",
    }


def test_convert_overwrites_nothing(cli, rich):
    done = cli("convert", rich, "--to", "yolo", "--out", rich)
    assert (done.status, "not an empty folder" in done.err) == (1, True)
    assert sorted(path.name for path in rich.iterdir()) == ["train", "val"]


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
def test_saved_predictions_read_back_as_labels(cli, trained, shapes, tmp_path, to):
    image = shapes / "test/images/test-000.jpg"
    done = cli(
        "predict", trained.model, image, "--conf", 0.1, "--save", to, "--out", tmp_path / "out", "--json"
    )
    saved = contents(load_dataset(tmp_path / "out"))["all"][image.name]
    assert [row[0] for row in saved] == [entry["label"] for entry in done.json()["detections"]]
    np.testing.assert_allclose(
        [row[1:] for row in saved], [e["box"] for e in done.json()["detections"]], atol=0.02
    )


def test_anchors_find_the_shapes_in_the_data(cli, tmp_path):
    for number in range(6):
        write_image(tmp_path / f"set/{number}.jpg")
        objects = [("x", 1, 1, 10, 40), ("x", 41, 1, 100, 10 + number % 2), ("x", 96, 46, 100, 50)]
        write(tmp_path / f"set/{number}.xml", voc_xml(objects))
    fit = cli(
        "anchors", tmp_path / "set", "--count", 3, "--imgsz", 200, "--out", tmp_path / "out", "--json"
    ).json()
    assert fit["clustered"]["anchors"] == [[10, 10], [20, 80], [120, 21]]
    assert (fit["clustered"]["recall"], fit["standard"]["recall"]) == (1, 0)
    assert fit["clustered"]["mean_iou"] == pytest.approx((2 + (20 / 21 + 21 / 22) / 2) / 3)
    assert len(list((tmp_path / "out").glob("anchors-*.jpg"))) == 4

    sample = load_dataset(tmp_path / "set").splits["all"][0]
    _, _, decoded = anchor_targets(sample, np.array(fit["clustered"]["anchors"], np.float32), 200)
    assert decoded.round().unique(dim=0).tolist() == sample.boxes.tolist()


def test_thousands_of_objects_in_an_image_are_trained_on_predicted_and_scored(tmp_path):
    rows = "".join(f"0 {(i % 50 + 0.5) / 50} {(i // 50 + 0.5) / 40} 0.016 0.02\n" for i in range(2000))
    for split in ("train", "val"):
        write(write_image(tmp_path / f"set/{split}/a.jpg", (400, 320)).with_suffix(".txt"), rows)
    detector = frcnn.Detector("tiny", "cpu")
    run = detector.train(tmp_path / "set", out=tmp_path / "run", **{**QUICK, "imgsz": 400, "batch": 1})
    assert run.scores.classes[0].objects == 2000
    assert run.scores.max_detections >= 2000
    assert len(detector.predict(tmp_path / "set/val/a.jpg", conf=0)) >= 2000
