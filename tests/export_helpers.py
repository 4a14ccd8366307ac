"""Designs to export, and ways to run and compare the results."""

import json
import shutil
import subprocess
import sys

import torch
from helpers import examples_in, tiny_model

from frcnn import Detector
from frcnn.weights.model_file import save_model

# Each departs from `small` as some reference presets do. `benchmarks/exports.py` exports the real ones.
LIKE_TORCHVISION = {
    "resize": "torchvision",
    "short_side": 96,
    "anchors": [[[s, 2 * s], [2 * s, s]] for s in (16, 32, 64, 128)],
    "anchor_offset": 0,
    "candidates": 40,
    "head_convs": 1,
    "aligned_pooling": False,
    "class_boxes": True,
    "max_detections": 60,
}
LIKE_THE_KERAS_RPN = {
    "resize": "stretch",
    "classes": ["object"],
    "head_width": None,
    "rpn_shifts_corner": True,
    "max_detections": 60,
}


def run_the_docs(library, folder, photo, changes=None):
    """The example for that library, in a process that cannot import frcnn or torch."""
    code = next(code for code in examples_in("export.md") if f"import {library}" in code)
    for old, new in (changes or {}).items():
        code = code.replace(old, new)
    barred = "import sys; sys.modules.update(frcnn=None, torch=None, jax=None, openvino_telemetry=None)\n"
    shutil.copy(photo, folder / "photo.jpg")
    done = subprocess.run([sys.executable, "-c", barred + code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sorted(json.loads(done.stdout.replace("'", '"')))


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for box, label in zip(expected.boxes, expected.labels, strict=True):
        assert abs(found.boxes[found.labels == label] - box).max(1).min() < 0.5


def untrained(path, **changes):
    model = tiny_model(**changes)
    with torch.no_grad():  # new output layers give almost the same score everywhere
        model.train().features(torch.rand(2, 128, 128, 3) * 255)
        model.rpn.output.weight *= 10
        if model.head:
            model.head.classify.weight *= 30
    save_model(model, path)
    return Detector(path, "cpu", precision="float32")
