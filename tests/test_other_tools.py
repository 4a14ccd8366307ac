"""What frcnn writes goes through each tool's own importer and exporter, and comes back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import coco_json, contents, write, write_image
from PIL import Image

import frcnn
from frcnn.datasets.discovery import load_dataset

CLASSES = {1: "zebra", 2: "a <b> & c", 3: "no"}
SPLITS = {"whole": ["."], "split": ["train", "val"]}


@pytest.fixture(params=SPLITS)
def data(request, tmp_path):
    rng = np.random.default_rng(0)
    for split in SPLITS[request.param]:
        names = [f"{split.strip('.')}{name}" for name in ("a b.JPG", "é.png", "empty.jpg")]
        rows = {name: [(label, *rng.uniform(5, 20, 4).tolist()) for label in CLASSES] for name in names[:2]}
        for name in names:
            write_image(tmp_path / "data" / split / name)
        write(tmp_path / "data" / split / "x.json", coco_json(rows | {names[2]: []}, CLASSES))
    return tmp_path / "data"


def assert_same_boxes(data, other):
    """Each image of `data` must have its boxes from `other`."""

    def by_stem(source):
        splits = contents(load_dataset(source)).values()
        return {Path(name).stem.split("__")[-1]: sorted(rows) for own in splits for name, rows in own.items()}

    ours, theirs = by_stem(data), by_stem(other)
    assert theirs.keys() == ours.keys()
    for stem, rows in ours.items():
        assert [row[0] for row in theirs[stem]] == [row[0] for row in rows]
        np.testing.assert_allclose([row[1:] for row in theirs[stem]], [row[1:] for row in rows], atol=1)


def images_alone(data):
    return shutil.copytree(data, data.with_name("photos"), ignore=shutil.ignore_patterns("*.json"))


@pytest.mark.parametrize("to", ["coco", "yolo", "voc", "cvat", "label-studio", "labelme"])
def test_frcnn_reads_what_it_writes_with_the_same_splits(data, to):
    out = frcnn.convert(data, to=to, out=data.with_name("out"))
    assert_same_boxes(data, out)
    assert (list(load_dataset(out).splits), load_dataset(out).problems) == (
        list(load_dataset(data).splits),
        [],
    )


@pytest.mark.parametrize(
    ("to", "importer", "exporter"),
    [
        ("cvat", "cvat", "cvat"),
        ("coco", "coco_instances", "coco_instances"),
        ("voc", "voc_detection", "coco_instances"),
        ("yolo", "yolo", "coco_instances"),
    ],
)
def test_through_cvats_library(data, to, importer, exporter):
    import datumaro

    out = frcnn.convert(data, to=to, out=data.with_name("out"))
    assert importer.partition("_")[0] in " ".join(datumaro.Environment().detect_dataset(str(out)))
    datumaro.Dataset.import_from(str(out), importer).export(
        str(data.with_name("back")), exporter, save_media=True
    )
    assert_same_boxes(data, data.with_name("back"))


@pytest.mark.parametrize("export", ["JSON", "JSON_MIN", "COCO", "YOLO"])
def test_through_label_studios_library(data, export, monkeypatch):
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    out = frcnn.convert(data, to="label-studio", out=data.with_name("out"))
    config = (out / "label_config.xml").read_text("utf-8")
    interface = LabelInterface(config)
    interface.validate()
    tasks = json.loads((out / "tasks.json").read_text())
    assert all(interface.validate_region(own) for task in tasks for own in task["annotations"][0]["result"])
    for task in tasks:
        task["annotations"][0] |= {"id": task["id"], "completed_by": 1}
    project = write(data.with_name("project") / "tasks.json", tasks)

    monkeypatch.setattr("label_studio_sdk.converter.converter.get_local_path", lambda url, **_: 1 / 0)
    back = data.with_name("back")
    back.mkdir()
    Converter(config, str(project.parent), download_resources=False).convert(
        str(project), str(back), export, False
    )
    assert_same_boxes(data, f"{images_alone(data)}+{back}")


@pytest.mark.parametrize("data", ["whole"], indirect=True)
def test_label_studio_imports_the_yolo_folder(data):
    from label_studio_sdk.converter.imports.yolo import convert_yolo_to_ls

    out = frcnn.convert(data, to="yolo", out=data.with_name("out"))
    tasks = data.with_name("back") / "tasks.json"
    tasks.parent.mkdir()
    convert_yolo_to_ls(str(out), str(tasks))
    assert_same_boxes(data, f"{images_alone(data)}+{tasks}")


def test_the_yaml_follows_the_rules_of_ultralytics_and_cvat(data):
    out = frcnn.convert(data, to="yolo", out=data.with_name("out"))
    config = yaml.safe_load((out / "data.yaml").read_text("utf-8"))
    assert config.pop("names") == dict(enumerate(CLASSES.values()))
    assert list(config) == ["train", "val"]
    for place in config.values():
        assert place.startswith("images")
        labels = {path.stem for path in (out / place.replace("images", "labels")).iterdir()}
        assert labels == {"classes", *(path.stem for path in (out / place).iterdir())}


def test_label_studio_gets_images_that_a_browser_shows(tmp_path):
    Image.fromarray(np.arange(5000, dtype=np.uint16).reshape(50, 100)).save(tmp_path / "deep.tif")
    write(tmp_path / "deep.txt", "0 0.5 0.5 0.2 0.2")
    out = frcnn.convert(tmp_path, to="label-studio", out=tmp_path / "out")
    assert Image.open(out / "images/deep.png").mode == "RGB"
    assert [sample.image for sample in load_dataset(f"{tmp_path}+{out}").samples()] == [
        f"{tmp_path}/deep.tif"
    ]
