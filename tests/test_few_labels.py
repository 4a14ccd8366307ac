"""What makes a short run on few images learn: cheap steps, more RoIs on objects, and frozen features."""

import pytest
import torch
from helpers import CPU, Stepper, sample, targets_of, tiny_model, train_options

from frcnn import Detector
from frcnn.model.box_head import _jittered
from frcnn.model.foundation import Foundation
from frcnn.ops.boxes import iou
from frcnn.runtime.devices import Hardware
from frcnn.training.loader import Batch
from frcnn.training.plan import plan_training
from frcnn.weights.model_file import save_model

SMALL_OBJECTS = [sample([[0, 0, 50, 50]], (1000, 750))] * 8


@pytest.fixture
def plan(monkeypatch):
    """An ordinary step takes about a second."""
    monkeypatch.setattr("frcnn.training.economy._seconds_a_pixel", lambda *_: 4e-7)
    monkeypatch.setattr("frcnn.training.plan.Pretrained", lambda *_: None)

    def make(samples=SMALL_OBJECTS, start="tiny", **options):
        hardware = Hardware(CPU, torch.float32)
        return plan_training(start, samples, ["a"], train_options(**options), hardware=hardware)

    return make


@pytest.mark.parametrize(
    ("options", "image_size", "canvas"),
    [
        ({}, 480, (480, 352)),
        ({"time": "2h"}, 480, (480, 352)),
        ({"time": "1m", "epochs": 5}, 480, (480, 352)),
        ({"time": "15m"}, 480, (320, 256)),
        ({"time": "1m"}, 352, (224, 160)),
        ({"time": "1m", "imgsz": 480}, 480, (288, 224)),
    ],
)
def test_the_less_time_the_cheaper_a_step(plan, options, image_size, canvas):
    model, planned = plan(**options)
    assert (model.spec.image_size, planned.image_size, planned.canvas) == (image_size, image_size, canvas)
    assert (planned.image_cost < 1) == (canvas != (480, 352))


def test_large_objects_are_not_cropped_and_a_trained_model_keeps_its_size(plan):
    _, planned = plan([sample([[0, 0, 700, 600]], (1000, 750))] * 8, time="10s")
    assert planned.canvas[0] == planned.image_size
    assert plan(start=plan()[0], time="10s")[0].spec.image_size == 480


def test_jittered_rois_lie_on_every_object_and_on_no_padding():
    targets = targets_of([[[0, 0, 50, 50], [9, 9, 20, 20], [100, 100, 200, 150]], []], rows=5)
    targets.valid[0, 1] = False
    torch.manual_seed(0)
    boxes, valid = _jittered(targets, 64)
    overlaps, rows = iou(boxes[0, :, None], targets.boxes[0]).max(1)
    assert (set(rows.tolist()), valid.sum(1).tolist()) == ({0, 2}, [64, 0])
    assert 0.6 < overlaps.median() < 0.8


def test_a_second_pass_changes_only_the_likelier_boxes():
    images = torch.randint(0, 256, (1, 64, 96, 3), dtype=torch.uint8)
    once, twice = (
        tiny_model(head_passes=count).eval()(images, torch.tensor([[96.0, 64]]), 0) for count in (1, 2)
    )
    moved = (once.candidates.boxes != twice.candidates.boxes).flatten(2).any(2)
    best = once.candidates.scores.amax(2)
    assert moved.sum() == 25
    assert best[moved].min() >= best[~moved & once.candidates.proposed].max()


def test_the_transformer_gives_timms_tokens():
    foundation = Foundation("test_vit", 8, 1).eval()
    images = torch.randn(1, 3, 160, 160)
    expected = torch.nn.functional.layer_norm(foundation.body.forward_features(images)[:, 1:], (64,)) / 2
    torch.testing.assert_close(foundation._tokens(images, 10, 10), expected)


def test_the_transformer_stays_frozen_behind_gates_that_start_closed():
    model = tiny_model(foundation="test_vit")
    batch = Batch(
        torch.randint(0, 256, (2, 64, 96, 3), dtype=torch.uint8), targets_of([[[5, 5, 40, 40]]] * 2)
    )
    torch.testing.assert_close(
        model.eval().features(batch.images), tiny_model().eval().features(batch.images)
    )
    before = {name: value.clone() for name, value in model.foundation.state_dict().items()}
    Stepper(model)(batch)
    changed = {name for name, value in model.foundation.state_dict().items() if not value.equal(before[name])}
    assert changed == {name for name in before if name.startswith("gates.")}


@pytest.mark.parametrize("to", ["onnx", pytest.param("savedmodel", marks=pytest.mark.slow)])
def test_a_model_with_a_transformer_exports(to, tmp_path, shapes, request):
    if to == "savedmodel":
        request.getfixturevalue("tensorflow")
    model = tiny_model(foundation="test_vit", head_passes=2)
    for gate in model.foundation.gates:
        torch.nn.init.normal_(gate.weight)
    save_model(model, tmp_path / "m.safetensors")
    # Exporting compares the two on images of several shapes, and fails if they differ.
    out = tmp_path / ("m.onnx" if to == "onnx" else "m")
    assert (
        Detector(tmp_path / "m.safetensors", "cpu").export(to=to, out=out, samples=shapes / "val/images")
        == out
    )
