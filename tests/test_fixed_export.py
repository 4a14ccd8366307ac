"""The fixed-shape ONNX file, for TensorRT, Triton and OpenCV."""

import os
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from export_helpers import LIKE_THE_KERAS_RPN, LIKE_TORCHVISION, assert_same, run_the_docs, untrained
from helpers import write
from PIL import Image
from runtime_support import refused_by_cuda, refused_by_tensorrt

from frcnn import Detector
from frcnn.weights.model_file import load_model, save_model

RESULTS = ["boxes", "scores", "labels", "count"]


@pytest.fixture(scope="module")
def fixed(shared, trained):
    """Of the size that the model gives the set's images, which no stride divides."""
    detector = Detector(trained.model, "cpu")
    return shared("fixed.onnx", lambda path: detector.export(to="onnx", out=path, batch=2, imgsz="128x102"))


@pytest.fixture
def opencv():
    if int(cv2.getVersionMajor()) < 5 and not os.environ.get("FRCNN_REQUIRE_OPENCV"):
        pytest.skip("needs OpenCV 5")


def test_every_shape_is_fixed_and_gpu_runtimes_support_every_node(fixed, exported):
    model = onnx.load(fixed)
    onnx.checker.check_model(model, full_check=True)
    values = [*model.graph.input, *model.graph.output]
    assert {own.name: [side.dim_value for side in own.type.tensor_type.shape.dim] for own in values} == {
        "images": [2, 3, 102, 128],
        "sizes": [2, 2],
        "boxes": [2, 100, 4],
        "scores": [2, 100],
        "labels": [2, 100],
        "count": [2],
    }
    assert b".py" not in fixed.read_bytes()
    assert refused_by_tensorrt(fixed) == refused_by_cuda(fixed) == []
    assert {"Resize of UINT8", "Resize with antialias=1"} <= set(refused_by_tensorrt(exported))


def test_it_predicts_as_the_model_does_in_each_place_of_a_batch(fixed, trained, shapes, tmp_path):
    photos = sorted((shapes / "test/images").iterdir())[:4]
    errors = []
    sources = [photos[0], write(tmp_path / "bad.jpg", "text"), *photos[1:]]
    results = Detector(fixed).stream(sources, conf=0.1, on_error=errors.append)
    original = Detector(trained.model, "cpu", precision="float32")
    for found, expected in zip(results, original.predict(photos, conf=0.1), strict=True):
        assert_same(found, expected)
    assert len(errors) == 1


def test_what_lies_beyond_an_image_is_ignored_and_spare_rows_are_zero(fixed, photo):
    session = onnxruntime.InferenceSession(fixed)
    images = np.random.default_rng(0).uniform(0, 255, (2, 3, 102, 128)).astype(np.float32)
    images[:, :, :90, :112] = np.asarray(Image.open(photo).resize((112, 90))).transpose(2, 0, 1)
    *rows, count = session.run(RESULTS, {"images": images, "sizes": np.float32([[112, 90]] * 2)})
    assert count[0] == count[1] > 0
    for first, second in rows:
        assert first == pytest.approx(second, abs=1e-3)
        assert not first[count[0] :].any()
    (count,) = session.run(["count"], {"images": images, "sizes": np.float32([[112, 90], [0, 0]])})
    assert count[1] == 0 < count[0]


def test_the_docs_run_it_in_opencv(opencv, fixed, photo, tmp_path):
    shutil.copy(fixed, tmp_path)
    labels = run_the_docs("cv2", tmp_path, photo, {"384, 288": "128, 102"})
    assert labels == sorted(Detector(fixed).predict(photo).labels) != []


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {**LIKE_TORCHVISION, "candidates": 6000, "anchors": [[[s, s]] * 9 for s in (16, 32, 64, 128)]},
        {**LIKE_THE_KERAS_RPN, "pixel_range": [0.0, 300.0]},
        {"backbone": "test_convnext2", "foundation": "test_vit", "head_passes": 2},
        {"backbone": "mobilenetv3_small_050"},
        {"backbone": "test_efficientnet"},
    ],
    ids=["torchvision", "keras, 16 bits", "convnext and a transformer", "mobilenet", "efficientnet"],
)
def test_other_designs(opencv, changes, tmp_path):
    original = untrained(tmp_path / "m.safetensors", **changes)
    path = original.export(to="onnx", out=tmp_path / "m.onnx", imgsz=(192, 160), conf=0)
    assert refused_by_tensorrt(path) == refused_by_cuda(path) == []
    images = np.random.default_rng(0).uniform(0, 255, (1, 3, 160, 192)).astype(np.float32)
    inputs = {"images": images, "sizes": np.float32([[190, 150]])}
    network = cv2.dnn.readNetFromONNX(path)
    for name, value in inputs.items():
        network.setInput(value, name)
    expected = onnxruntime.InferenceSession(path).run(RESULTS, inputs)
    for found, own in zip(network.forward(RESULTS)[:3], expected, strict=False):
        assert found[0, :5] == pytest.approx(own[0, :5], abs=1e-2)


def test_a_tiled_model_is_refused(cli, trained, tmp_path):
    model = load_model(trained.model)
    save_model(model, tmp_path / "m.safetensors", replace(model.spec, tile=160))
    done = cli("export", tmp_path / "m.safetensors", "--to", "onnx", "--out", "m.onnx", "--batch", 2)
    assert (done.status, "predicts in tiles" in done.err) == (1, True)
