"""Small models, boxes and files for the tests."""

import csv
import json
import re
import zlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from frcnn.config import TrainOptions, checked
from frcnn.datasets.dataset import Sample
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.loss_config import LossConfig
from frcnn.model.spec import ModelSpec
from frcnn.ops.matching import Targets
from frcnn.runtime.devices import Hardware
from frcnn.training.plan import Plan
from frcnn.training.step import TrainStep
from frcnn.weights.presets import PRESETS, Recipe

# On a 100x50 image, ROW is BOX.
ROW = "0 0.2 0.4 0.2 0.4\n"
BOX = (10, 10, 30, 30)
CPU = torch.device("cpu")
FIXTURES = Path(__file__).parent / "fixtures"
RECIPE = Recipe(loss=LossConfig(rois=16), batch=2, steps=1, lr=1e-3, frozen_stride=2)
PLAN = Plan(RECIPE, epochs=1, backbone_lr=1e-3, image_size=64, canvas=(64, 64), mosaic_share=0)
QUICK = {"pretrained": False, "imgsz": 128, "epochs": 1}
QUICK_OPTIONS = ("--model", "tiny", "--no-pretrained", "--imgsz", "128", "--device", "cpu")
REAL_PRESETS = list(PRESETS)


def shrunk(preset, **spec):
    """With few RoIs, which on small images are most of the work."""
    loss = replace(preset.recipe.loss, rois=32, proposals=0)
    spec = replace(preset.spec, proposals=100, **spec)
    return replace(preset, spec=spec, recipe=replace(preset.recipe, loss=loss), torchvision_name=None)


NARROW = {"backbone": "test_resnet", "channels": 32, "head_width": 64}
PRESETS["tiny"] = shrunk(PRESETS["small"], **NARROW)
PRESETS["tiny-sgd"] = shrunk(PRESETS["resnet50-fpn"], **NARROW)


class Stepper(TrainStep):
    """Counts its own steps."""

    def __init__(self, model=None, plan=PLAN, device=CPU, dtype=torch.float32, **options):
        super().__init__(model or tiny_model(), plan, Hardware(device, dtype), **options)
        self.steps = 0

    def __call__(self, batch, lr_scale=1.0):
        self.steps += 1
        return super().__call__(batch, self.steps - 1, lr_scale)


def train_options(**given):
    return checked(TrainOptions, given)


def without_report(monkeypatch):
    monkeypatch.setattr("frcnn.Detector._write_report", lambda self, folder, *_: folder / "report.html")


@contextmanager
def before_step(number, action):
    """Calls `action` once, when `number` steps are done."""
    call = TrainStep.__call__
    actions = [action]

    def hooked(self, batch, step, lr_scale):
        if step == number and actions:
            actions.pop()()
        return call(self, batch, step, lr_scale)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", hooked)
        yield


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def examples_in(page):
    """The Python blocks of a page of the docs."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.S)


def sample(boxes, size=(1000, 750), image="", labels=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    zeros = np.zeros(len(boxes), np.int64)
    return Sample(image, *size, boxes, zeros if labels is None else np.array(labels, int), zeros, zeros)


def tiny_model(**changes):
    spec = {
        "classes": ["a", "b", "c"],
        "preset": "tiny",
        "image_size": 128,
        "pixel_mean": [0.5] * 3,
        "pixel_std": [0.25] * 3,
        "backbone": "test_resnet",
        "backbone_side": None,
        "strides": [8, 16, 32],
        "channels": 16,
        "anchors": [[[2 * s, 3 * s], [3 * s, 2 * s]] for s in (8, 16, 32)],
        "pooled_size": 3,
        "head_width": 32,
        "proposals": 50,
        "proposal_nms_iou": 0.7,
        "max_detections": 20,
        "detection_nms_iou": 0.5,
    }
    torch.manual_seed(0)
    return FasterRcnn(ModelSpec(**{**spec, **changes}))


def random_boxes(*shape, field=100.0, largest=50.0):
    corner = torch.rand(*shape, 2) * field
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * largest], -1)


def targets_of(boxes_by_image, rows=None, filler=0.0):
    """Every box is an object of class 1; padding holds `filler`."""
    rows = rows or max(1, *map(len, boxes_by_image))
    boxes = torch.full((len(boxes_by_image), rows, 4), filler)
    valid = torch.zeros(boxes.shape[:2], dtype=torch.bool)
    for image, own in enumerate(boxes_by_image):
        boxes[image, : len(own)] = torch.as_tensor(own, dtype=torch.float32).view(-1, 4)
        valid[image, : len(own)] = True
    return Targets(boxes, torch.where(valid, 1, 99), valid, torch.zeros_like(valid))


def write(path, content):
    """Text, bytes, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(100, 50), **options):
    """Smooth noise that differs from path to path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(bytes(path))).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(path, **options)
    return path


def voc_xml(objects, size=(100, 50), filename="other.jpg"):
    """objects: (name, xmin, ymin, xmax, ymax), with more XML for the object as an optional sixth."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2, *more in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{body}</annotation>\n"


def coco_json(boxes_by_file, categories, size=(100, 50)):
    """boxes_by_file: {file: [(category id, x, y, width, height)]}, with more keys as an optional sixth."""
    images = [
        {"id": i, "file_name": f, "width": size[0], "height": size[1]} for i, f in enumerate(boxes_by_file)
    ]
    annotations = [
        {"image_id": i, "category_id": row[0], "bbox": list(row[1:5]), "area": row[3] * row[4], "iscrowd": 0}
        | (row[5] if row[5:] else {})
        for i, rows in enumerate(boxes_by_file.values())
        for row in rows
    ]
    return {
        "images": images,
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
    }


def contents(dataset):
    """{split: {image name: [(class, x1, y1, x2, y2)]}}, rounded."""
    return {
        split: {
            Path(sample.image).name: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box, _, _ in sample.objects()
            ]
            for sample in samples
        }
        for split, samples in dataset.splits.items()
    }


def reported(dataset):
    """Each problem as `file name: message`, one a line."""
    return "\n".join(f"{Path(problem.file).name}: {problem.message}" for problem in dataset.problems)


def yolo_pair(root, image, label=None, row=ROW):
    """Writes an image and its label file, which is in the matching `labels` folder unless given."""
    write_image(root / image)
    return write(root / (label or Path(image.replace("images", "labels")).with_suffix(".txt")), row)
