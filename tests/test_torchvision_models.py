"""torchvision's three models give their own detections in frcnn."""

import copy
import urllib.error
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from helpers import shrunk, write
from PIL import Image
from torchvision.transforms.functional import to_tensor

import frcnn
from frcnn import Detector, FrcnnError
from frcnn.weights.from_torchvision import BUILDERS, convert_state
from frcnn.weights.model_file import load_model
from frcnn.weights.presets import PRESETS


def original(preset, classes, image=None, **options):
    """Random weights. With `image`, batch norm fits it, so that the scores vary as a trained model's."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(
        BUILDERS[preset],
        weights=None,
        weights_backbone=None,
        num_classes=classes + 1,
        box_batch_size_per_image=64,
        **options,
    )
    if image is not None:
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.data.uniform_(*((0.1, 0.3) if name.endswith("bn3") else (0.7, 1.3)))
                layer.bias.data.normal_(std=0.1)
        for layer, std in ((model.rpn.head.cls_logits, 0.1), (model.roi_heads.box_predictor.cls_score, 0.05)):
            layer.weight.data.normal_(std=std)
        with torch.no_grad():
            target = {"boxes": torch.tensor([[10.0, 10, 90, 90]]), "labels": torch.tensor([1])}
            model.train()([to_tensor(image)], [target])
    return model.eval()


def assert_same_detections(detector, model, image):
    with torch.no_grad():
        (expected,) = model([to_tensor(image)])
    found = detector.predict(image, conf=0.05)
    assert len(found) == len(expected["boxes"]) > 50
    # Scores that differ by less than the tolerance may change places.
    distances = np.abs(found.boxes[:, None] - expected["boxes"].numpy()).max(-1)
    distances[found.labels[:, None] + 1 != expected["labels"].numpy()] = np.inf
    twins = distances.argmin(1)
    assert sorted(twins) == list(range(len(found)))
    assert distances.min(1).max() < 0.05
    np.testing.assert_allclose(found.scores, expected["scores"][twins], atol=1e-4, rtol=0)


def imported(model, folder, **options):
    torch.save(model.state_dict(), folder / "theirs.pth")
    path = frcnn.import_model(folder / "theirs.pth", out=folder / "ours.safetensors", **options)
    return Detector(path, "cpu", precision="float32")


@pytest.mark.parametrize(
    ("preset", "limits"),
    [
        ("mobilenet-fpn", (800, 1333)),
        # These two resize by the same rule, and take a minute at its full size.
        pytest.param("resnet50-fpn", (320, 533), marks=pytest.mark.slow),
        pytest.param("resnet50-fpn-v2", (320, 533), marks=pytest.mark.slow),
    ],
)
def test_real_images_of_several_shapes_give_the_same_detections(preset, limits, real_data, tmp_path):
    paths = sorted((real_data / "voc100/JPEGImages").iterdir())
    photos = {(image := Image.open(path)).size: image for path in paths}
    images = [photos[500, 375], photos[375, 500], photos[500, 333].crop((0, 60, 500, 231))]
    for image in images:
        # Batch norm fitted to another image can saturate the RPN; torchvision orders tied scores at will.
        model = original(preset, 4, image, min_size=limits[0], max_size=limits[1])
        detector = imported(model, tmp_path)
        spec = detector.model.spec
        assert (spec.short_side, spec.image_size) == (800, 1333)
        detector.model.spec = replace(spec, short_side=limits[0], image_size=limits[1])
        assert_same_detections(detector, model, image)
        (tmp_path / "ours.safetensors").unlink()


@pytest.mark.parametrize("preset", BUILDERS)
def test_a_model_of_another_image_size_gives_the_same_detections(preset, shapes, tmp_path):
    image = Image.open(shapes / "val/images/val-000.jpg")
    model = original(preset, 2, image, min_size=333, max_size=333)
    assert_same_detections(imported(model, tmp_path, imgsz=333), model, image)


@pytest.fixture(scope="module")
def mobilenet():
    return original("mobilenet-fpn", 2).state_dict()


def test_checkpoints_wrappers_and_old_key_names_are_read(cli, mobilenet, tmp_path):
    def old(key):
        key = key.replace("rpn.head.conv.0.0.", "rpn.head.conv.")
        return "module." + (
            key.replace(".0.weight", ".weight").replace(".0.bias", ".bias") if "fpn" in key else key
        )

    torch.save(mobilenet, tmp_path / "new.pth")
    state = {old(key): value for key, value in mobilenet.items() if "num_batches" not in key}
    torch.save({"epoch": 3, "model_state_dict": state}, tmp_path / "old.pth")
    names = {
        "new": ["__background__", "cat", "big dog"],
        "old": [write(tmp_path / "n.txt", "cat\nbig dog\n")],
    }
    for name, given in names.items():
        assert (
            cli("import", tmp_path / f"{name}.pth", "--out", tmp_path / name, "--names", *given).status == 0
        )
    new, older = (load_model(tmp_path / name) for name in names)
    assert new.spec.classes == older.spec.classes == ["cat", "big dog"]
    torch.testing.assert_close(new.state_dict(), older.state_dict(), atol=0, rtol=0)
    assert "exists already" in cli("import", tmp_path / "new.pth", "--out", tmp_path / "old.pth").err


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        (lambda state: {"fc.weight": torch.ones(1)}, None, "there is no roi_heads"),
        (lambda state: torch.nn.Linear(1, 1), None, "whole pickled model"),
        (
            lambda state: state | {"roi_heads.mask_head.0.weight": torch.ones(1)},
            None,
            "mask_head.0.weight has no",
        ),
        (
            lambda state: state | {"rpn.head.cls_logits.bias": torch.ones(9)},
            None,
            "rpn.head.cls_logits.bias.*9",
        ),
        (lambda state: state, "a,b,c,d", "2 classes besides the background, but 4 names"),
    ],
)
def test_a_wrong_file_is_explained(mobilenet, tmp_path, change, names, message):
    torch.save(change(copy.copy(mobilenet)), tmp_path / "x.pth")
    with pytest.raises(FrcnnError, match=f"x.pth: .*{message}"):
        frcnn.import_model(tmp_path / "x.pth", out=tmp_path / "out", names=names)
    assert not (tmp_path / "out").exists()


def test_coco_weights_come_through_torchvisions_loader_and_fine_tune(cli, shapes, monkeypatch):
    asked = []

    def download(url, **options):
        asked.append((url, options["check_hash"], options["weights_only"]))
        return original("mobilenet-fpn", 90).state_dict()

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", download)
    classes = Detector("mobilenet-fpn", weights="coco").classes
    assert (classes[0], classes[11], classes[-1], len(set(classes))) == (
        "person",
        "unused-12",
        "toothbrush",
        90,
    )
    assert asked == [
        (torchvision.models.get_model_weights(BUILDERS["mobilenet-fpn"]).COCO_V1.url, True, True)
    ]
    assert (
        cli(
            "predict", "mobilenet-fpn", shapes / "val/images/val-000.jpg", "--weights", "coco", "--json"
        ).status
        == 0
    )
    monkeypatch.setitem(PRESETS, "mobilenet-fpn", shrunk(PRESETS["mobilenet-fpn"]))
    words = (
        "train",
        shapes / "val",
        "--model",
        "mobilenet-fpn",
        "--weights",
        "coco",
        "--imgsz",
        96,
        "--epochs",
        1,
    )
    assert Detector(cli(*words, "--json").json()["model"]).classes == ["circle", "square", "triangle", "star"]


def test_coco_weights_offline_or_for_another_preset_are_clear_errors(cli, shapes, monkeypatch):
    def offline(url, **options):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    assert "run `frcnn import` on it" in cli("val", "resnet50-fpn", shapes, "--weights", "coco").err
    assert "but not for small" in cli("train", shapes, "--model", "small", "--weights", "coco").err


@pytest.mark.parametrize(
    ("long_trained", "start", "eps"), [(False, None, 1e-5), (True, None, 1e-20), (True, "imagenet", 1e-5)]
)
def test_frozen_batch_norm_gets_the_eps_of_the_weights_that_training_began_from(long_trained, start, eps):
    state = original("resnet50-fpn", 2).state_dict()
    frozen = {key: value for key, value in state.items() if "num_batches" not in key}
    if long_trained:
        frozen["roi_heads.box_head.fc6.weight"].normal_(std=0.01)
    model = convert_state(frozen, None, "x.pth", start)
    assert {norm.eps for norm in model.backbone_batch_norms()} == {eps}
