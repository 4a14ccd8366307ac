"""The reference presets through train, val and predict. `benchmarks/overfit.py` shows that they learn."""

import json

import numpy as np
import pytest
import timm
import torch
from helpers import (
    REAL_PRESETS,
    ROW,
    Stepper,
    shrunk,
    tiny_model,
    train_options,
    write,
    write_image,
    yolo_pair,
)

from frcnn import Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.images.resizing import ResizeRule
from frcnn.training.augment import plain_augmenter
from frcnn.training.plan import plan_training
from frcnn.training.schedule import Schedule
from frcnn.training.state import TrainState
from frcnn.weights.presets import PRESETS
from frcnn.weights.transfer import carry_over


@pytest.fixture
def few(tmp_path):
    for number, size in enumerate([(100, 50), (60, 100), (90, 90)]):
        write(
            write_image(tmp_path / f"few/{number}.jpg", size).with_suffix(".txt"), ROW + "1 0.7 0.6 0.5 0.5"
        )
    return tmp_path / "few"


@pytest.mark.parametrize("preset", REAL_PRESETS)
def test_every_preset_trains_scores_and_predicts(preset, few, tmp_path, capsys, monkeypatch):
    width = PRESETS[preset].spec.head_width and 64
    monkeypatch.setitem(PRESETS, preset, shrunk(PRESETS[preset], head_width=width))
    detector = Detector(preset, "cpu")
    run = detector.train(few, out=tmp_path / "run", pretrained=False, imgsz=64, epochs=1, batch=2)
    row = dict(
        zip(*(line.split(",") for line in (run.folder / "metrics.csv").read_text().split()), strict=True)
    )
    assert (float(row["loss"]) > 0, row["skipped_steps"]) == (True, "0")
    assert detector.val(few) == run.scores
    assert len(detector.predict(few / "0.jpg", conf=0)) > 0
    unnamed = preset == "rpn-vgg16"
    assert detector.classes == (["object"] if unnamed else ["0", "1"])
    assert ("without naming them" in capsys.readouterr().err) == unnamed


def test_vgg16_is_the_papers_network_with_imagenets_fc6_and_fc7(few, monkeypatch):
    source = timm.create_model("vgg16").eval()
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: source)
    model, plan = plan_training(
        "vgg16", load_dataset(few).splits["all"], list("abcdefghijklmnopqrst"), train_options()
    )
    assert sum(p.numel() for p in model.parameters()) == 137_057_234
    assert [model.spec.resize_rule.size(*size) for size in ((500, 375), (200, 500))] == [
        (800, 600),
        (400, 1000),
    ]

    pooled = torch.rand(2, 512, 7, 7)
    ours = model.head.hidden.eval()(pooled.permute(0, 2, 3, 1).flatten(1))
    torch.testing.assert_close(ours, source.pre_logits(pooled).flatten(1), atol=1e-4, rtol=1e-4)
    step = Stepper(model, plan)
    convolutions = [layer for layer in model.backbone.body if isinstance(layer, torch.nn.Conv2d)]
    assert [layer.weight.requires_grad for layer in convolutions] == [False] * 4 + [True] * 9
    assert isinstance(step.optimizer, torch.optim.SGD)


def test_the_learning_rate_steps_down_after_five_sevenths():
    state = TrainState()
    schedule = Schedule(state, 70, None)
    rates = []
    while state.progress < 1:
        rates.append(schedule.lr_scale(PRESETS["vgg16"].recipe.lr_drops))
        schedule.advance()
    assert (rates[4], rates[49], rates[51], rates[69]) == (1, 1, 0.1, 0.1)


def test_without_augmentation_an_image_is_shown_whole_or_mirrored(few):
    samples = load_dataset(few).splits["all"]
    augmenter = plain_augmenter(samples, ResizeRule(200), flip=True)
    examples = [augmenter.example([0], np.random.default_rng(seed)) for seed in range(8)]
    assert {example.image.size for example in examples} == {(200, 100)}
    assert {tuple(example.boxes[0].round()) for example in examples} == {(20, 20, 60, 60), (140, 20, 180, 60)}


def test_the_first_tutorials_data_yaml_and_flags_work(cli, tmp_path):
    for number in range(3):  # a sliver at the border, which the tutorial leaves without an anchor
        yolo_pair(tmp_path / "set", f"train/images/{number}.png", row="0 0.99 0.02 0.02 0.04")
    write_image(tmp_path / "set/new_test/x.png")
    text = "path: C:/Users/1234/Desktop/data_split # root\ntrain: train/images\ntest: new_test\n"
    text += "#val: val/images\nnc: 1\nnames: ['target']"
    flags = (
        "--no-pretrained --imgsz 64 --epochs 1 --positive-iou 0.4 --negative-iou 0.2 --box-weight 3 --json"
    )
    run = cli("train", write(tmp_path / "set/data.yaml", text), "--model", "rpn-vgg16", *flags.split()).json()
    config = json.loads((tmp_path / "cwd" / run["folder"] / "config.json").read_text())
    objective = config["plan"]["recipe"]["objective"]
    assert [objective[key] for key in ("positive_iou", "negative_iou", "box_weight")] == [0.4, 0.2, 3]
    assert (config["model"]["classes"], len(config["model"]["anchors"][0])) == (["target"], 9)
    rpn_box = (tmp_path / "cwd" / run["folder"] / "metrics.csv").read_text().split()[1].split(",")[6]
    assert float(rpn_box) > 0
    assert cli("predict", run["model"], tmp_path / "set/new_test", "--nms", 0.1).status == 0


def test_a_preset_with_fixed_layers_refuses_another_backbone(few):
    with pytest.raises(FrcnnError, match="particular layers of vgg16"):
        Detector("vgg16").train(few, backbone="resnet18")


def test_fine_tuning_keeps_a_known_classs_own_box():
    old = tiny_model(class_boxes=True)
    new = carry_over(old, tiny_model(class_boxes=True, classes=["c", "x"]).spec)
    assert torch.equal(new.head.refine.weight[:4], old.head.refine.weight[8:])


def test_nms_and_top_change_what_is_kept(trained, shapes):
    detector = Detector(trained.model, "cpu")
    image = shapes / "val/images/val-000.jpg"
    counts = [sum(map(len, detector.predict(image.parent, conf=0.05, nms=nms))) for nms in (0, None, 1)]
    assert counts[0] < counts[1] < counts[2]
    assert len(detector.predict(image, conf=0, nms=1, top=3)) == 3 * len(detector.classes)


def test_val_writes_the_devkits_files(cli, trained, shapes, tmp_path):
    words = ("val", trained.model, shapes, "--split", "test", "--devkit", tmp_path / "out")
    assert cli(*words).status == 0
    assert len(list((tmp_path / "out").glob("*.txt"))) == 4
    best = Detector(trained.model).predict(shapes / "test/images/test-000.jpg", conf=0)[0]
    image, *values = (tmp_path / f"out/comp4_det_test_{best.names[0]}.txt").read_text().split()[:6]
    assert image == "test-000"
    np.testing.assert_allclose(
        np.array(values, float), [*best.scores, *(best.boxes[0] + np.array([1, 1, 0, 0]))], atol=0.1
    )
    assert "exists already" in cli(*words).err
