"""What can go wrong in a run: losses, memory, images, downloads."""

import csv
import shutil
from dataclasses import replace

import pytest
import timm
import torch
from helpers import (
    PLAN,
    QUICK,
    QUICK_OPTIONS,
    RECIPE,
    Stepper,
    before_step,
    targets_of,
    train_options,
    write,
)
from safetensors.torch import load_file, save_file

from frcnn import Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.runtime import memory
from frcnn.training.loader import Batch, Loader
from frcnn.training.plan import plan_training
from frcnn.training.step import TrainStep


def spoil_steps(monkeypatch, steps):
    """Their pixels become NaN inside the network."""
    call = TrainStep.__call__
    features = FasterRcnn.features
    spoiled = [False]

    def noting(self, batch, step, lr_scale):
        spoiled[0] = step in steps
        losses = call(self, batch, step, lr_scale)
        spoiled[0] = False
        return losses

    monkeypatch.setattr(TrainStep, "__call__", noting)
    monkeypatch.setattr(FasterRcnn, "features", lambda m, x: features(m, x * torch.nan if spoiled[0] else x))


def test_a_step_that_is_not_finite_is_skipped_counted_and_told(cli, few, tmp_path, monkeypatch):
    spoil_steps(monkeypatch, {0, 7})
    done = cli("train", few, *QUICK_OPTIONS, "--epochs", 2, "--out", tmp_path / "run")
    told = [line for line in done.err.splitlines() if "was skipped" in line]
    assert [(line[:6], "train/images/" in line) for line in told] == [("Step 1", True), ("Step 8", True)]
    assert [row["skipped_steps"] for row in csv.DictReader((tmp_path / "run/metrics.csv").open())] == [
        "1",
        "1",
    ]
    assert all(value.isfinite().all() for value in load_file(tmp_path / "run/best.safetensors").values())


@pytest.mark.parametrize("options", [(), ("--tile", 96)])
def test_a_run_that_keeps_failing_stops_and_names_the_images(cli, few, monkeypatch, options):
    spoil_steps(monkeypatch, range(1, 999))
    for _ in range(2):  # the folder stays free
        done = cli("train", few, *QUICK_OPTIONS, *options, "--epochs", 50, "--out", "run")
        message = done.err.splitlines()[-1]
        assert (done.status, "not finite in 4 of the last 5 steps" in message) == (1, True)
        assert str(few / "train/images") in message


def uneven_batch():
    objects = [
        [[5, 5, 40, 40], [30, 20, 60, 60], [2, 30, 20, 62]],
        [],
        [[9, 9, 50, 60]],
        [[1, 1, 30, 20]] * 2,
    ]
    pixels = torch.randint(256, (4, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Batch(pixels, targets_of(objects))


def step_with_frozen_norms():
    step = Stepper(plan=replace(PLAN, recipe=replace(RECIPE, batch=4)))
    step.model.eval()
    return step


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("can't allocate memory")])
def test_running_out_of_memory_splits_the_batch_and_keeps_its_gradients(error, monkeypatch, capsys):
    whole = step_with_frozen_norms()
    split = step_with_frozen_norms()
    compute = FasterRcnn.losses
    expected = whole(uneven_batch(), 1.0)

    def cramped(model, images, *rest):
        if len(images) > 1:
            raise error
        return compute(model, images, *rest)

    monkeypatch.setattr(FasterRcnn, "losses", cramped)
    torch.testing.assert_close(split(uneven_batch(), 1.0), expected)
    torch.testing.assert_close(*([p.grad for p in step.gradients.parameters] for step in (split, whole)))
    assert "micro-batches of 1 image" in capsys.readouterr().err


def test_a_batch_too_large_for_the_free_memory_is_split_beforehand(few, tmp_path, monkeypatch, capsys):
    Detector("tiny", "cpu").train(few, out=tmp_path / "roomy", **QUICK)
    assert "To fit the memory" not in capsys.readouterr().err
    monkeypatch.setattr(memory, "free_bytes", lambda device: 10**6)
    assert Detector("tiny", "cpu").train(few, out=tmp_path / "tight", **QUICK).epochs == 1
    assert "micro-batches of 1 image" in capsys.readouterr().err


def test_prediction_splits_a_batch_that_does_not_fit(trained, few, monkeypatch):
    detector = Detector(trained.model, "cpu", precision="float32")
    features = FasterRcnn.features
    expected = detector.predict(few / "val")

    def cramped(model, images):
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return features(model, images)

    monkeypatch.setattr(FasterRcnn, "features", cramped)
    assert [found.names for found in detector.predict(few / "val")] == [found.names for found in expected]


def test_an_image_that_vanishes_ends_the_run_and_loses_nothing(cli, few, tmp_path):
    copy = shutil.copytree(few, tmp_path / "set")
    with (
        pytest.MonkeyPatch.context() as patch,
        before_step(2, lambda: (copy / "train").rename(copy / "away")),
    ):
        patch.setattr("frcnn.training.image_cache.CACHE_BYTES", 0)
        done = cli("train", copy, *QUICK_OPTIONS, "--epochs", 2, "--out", "run")
    assert (done.status, "cannot read the image" in done.err, "The run is saved" in done.err) == (
        1,
        True,
        True,
    )
    (copy / "away").rename(copy / "train")
    assert cli("train", "--resume", "run").status == 0


def test_a_loader_thread_that_dies_is_an_error(few, tmp_path, monkeypatch):
    monkeypatch.setattr(Loader, "_build", lambda *_: bytes(2**62))
    with pytest.raises(FrcnnError, match="out of memory"):
        Detector("tiny", "cpu").train(few, out=tmp_path / "run", **QUICK)


def test_a_failed_download_names_the_ways_out(cli, few, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained, **options):
        if pretrained:
            raise ConnectionError("no route")
        return create(name, pretrained, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    done = cli("train", few, "--device", "cpu")
    assert done.status == 1
    assert all(
        part in done.err for part in ("timm/convnext_pico.d1_in1k", "--backbone-weights", "--no-pretrained")
    )


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_the_backbone_comes_from_a_local_file_or_not_at_all(name, few, tmp_path):
    dataset = load_dataset(few)
    weights = timm.create_model(name).state_dict()

    def backbone_from(file):
        settings = train_options(backbone=name, backbone_weights=tmp_path / file, imgsz=128)
        return plan_training("small", dataset.splits["train"], dataset.classes, settings)[0].backbone.body

    save_file(weights, tmp_path / "model.safetensors")
    torch.save(weights, tmp_path / "model.pth")
    for file in ("model.safetensors", "model.pth"):
        assert all(
            torch.equal(value, weights[key]) for key, value in backbone_from(file).state_dict().items()
        )
    save_file(dict(list(weights.items())[1:]), tmp_path / "part.safetensors")
    for file in ("part.safetensors", write(tmp_path / "page.safetensors", "<html>"), "missing"):
        with pytest.raises(FrcnnError, match=r"not weights of|no such file"):
            backbone_from(file)
