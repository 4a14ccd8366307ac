"""The first tutorial's RPN.h5, as real TensorFlow writes it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torchvision
from helpers import write_image
from PIL import Image

import frcnn
from frcnn.weights.from_keras import TUTORIAL_ANCHORS
from frcnn.weights.model_file import load_model

pytestmark = pytest.mark.slow

OWN_ANCHORS = [[20 + 9 * n, 100 - 7.5 * n] for n in range(9)]


@pytest.fixture(scope="module", params=["RPN.h5", "RPN.weights.h5"], ids=["Keras 2", "Keras 3"])
def keras_run(request, tensorflow, shared):
    folder = shared(request.param, run_keras).parent
    return folder / request.param, np.load(folder / "input.npy"), np.load(folder / "out.npz")


def run_keras(path):
    folder = path.parent
    np.save(folder / "input.npy", np.asarray(Image.open(write_image(folder / "a.png", (512, 512)))))
    # In a process of its own, because TensorFlow's and Triton's libraries clash.
    program = [
        sys.executable,
        Path(__file__).with_name("keras_rpn.py"),
        path.name,
        "input.npy",
        "out.npz",
    ]
    legacy = str(int(path.name == "RPN.h5"))
    subprocess.run(program, cwd=folder, env={**os.environ, "TF_USE_LEGACY_KERAS": legacy}, check=True)


def test_scores_and_boxes_are_tensorflows(cli, keras_run, tmp_path):
    file, pixels, outputs = keras_run
    anchors = None if file.name == "RPN.h5" else OWN_ANCHORS  # either version's file would do for either
    options = ["--anchors", *(f"{w},{h}" for w, h in anchors)] if anchors else []
    assert cli("import", file, "--out", tmp_path / "m.safetensors", *options).status == 0

    sizes = np.array(anchors or TUTORIAL_ANCHORS)
    cells = np.arange(32 * 32)
    centres = 16 * np.column_stack([cells % 32, cells // 32])[:, None] + 8
    corners = centres - sizes / 2 + outputs["deltas"][..., :2] * sizes
    boxes = np.concatenate([corners, corners + np.exp(outputs["deltas"][..., 2:]) * sizes], -1).reshape(-1, 4)
    scores = outputs["scores"].ravel()

    model = load_model(tmp_path / "m.safetensors")
    with torch.no_grad():
        ours = model.rpn(model.features(torch.tensor(pixels)[None]))
    assert scores.std() > 0.1
    np.testing.assert_allclose(ours.logits[0].sigmoid(), scores, atol=1e-3, rtol=0)
    np.testing.assert_allclose(model.rpn.coder.decode(ours.deltas[0], ours.anchors), boxes, atol=1e-3, rtol=0)

    found = frcnn.Detector(tmp_path / "m.safetensors", "cpu", precision="float32").predict(pixels, conf=0.3)
    boxes = boxes.clip(0, 512)
    usable = (scores >= 0.3) & (boxes[:, 2:] - boxes[:, :2] >= 0.01).all(1)
    kept = torchvision.ops.nms(torch.tensor(boxes[usable]), torch.tensor(scores[usable]).double(), 0.1)[:100]
    assert set(found.names) == {"target"}
    np.testing.assert_allclose(found.boxes, boxes[usable][kept], atol=1e-3, rtol=0)
    np.testing.assert_allclose(found.scores, scores[usable][kept], atol=1e-3, rtol=0)


def test_what_does_not_fit_is_named(keras_run, tmp_path):
    with pytest.raises(frcnn.FrcnnError, match="36 outputs, not 4 for each of 2 anchors"):
        frcnn.import_model(keras_run[0], out=tmp_path / "m", anchors=np.array([[4, 5], [6, 7]], np.float32))
    shutil.copy(keras_run[0], tmp_path / "other.h5")
    with h5py.File(tmp_path / "other.h5", "a") as file:
        file["dense/vars/0"] = np.ones((3, 3))
    with pytest.raises(frcnn.FrcnnError, match="18 layers with weights, 17 of them convolutions"):
        frcnn.import_model(tmp_path / "other.h5", out=tmp_path / "m")
