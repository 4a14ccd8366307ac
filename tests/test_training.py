import csv
import json
import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import PLAN, QUICK, sample, tiny_model, train_options, voc_xml, write, write_image
from PIL import Image, ImageDraw

from frcnn import Detector, FrcnnError
from frcnn.config import seconds
from frcnn.datasets.discovery import load_dataset
from frcnn.images.resizing import ResizeRule
from frcnn.training import image_cache
from frcnn.training.augment import plain_augmenter, training_augmenter
from frcnn.training.loader import Loader, collate
from frcnn.training.measure import Measurements
from frcnn.training.plan import default_epochs, plan_training
from frcnn.training.rare_classes import with_rare_classes_repeated
from frcnn.training.schedule import Schedule
from frcnn.training.state import TrainState
from frcnn.training.transforms import Example
from frcnn.weights.model_file import load_model
from frcnn.weights.presets import PRESETS


def test_the_model_learns_and_the_best_epoch_is_saved(trained, shapes):
    rows = list(csv.DictReader((trained.folder / "metrics.csv").open()))
    assert [float(row["epoch"]) for row in rows] == list(range(1, 13))
    assert float(rows[-1]["loss"]) < 0.7 * float(rows[0]["loss"])
    best = max(float(row["AP"]) for row in rows if row["AP"])
    assert pytest.approx(best, abs=1e-5) == Detector(trained.model, "cpu").val(shapes).AP
    assert Detector(trained.model, "cpu").val(shapes, split="test").AP50 > 0.25
    assert json.loads((trained.folder / "config.json").read_text())["model"]["image_size"] == 128


def test_a_seed_fixes_the_weights(few, tmp_path):
    runs = [Detector("tiny", "cpu").train(few, out=tmp_path / str(i), seed=i // 2, **QUICK) for i in range(3)]
    same, again, other = (load_model(run.model).head.refine.weight for run in runs)
    assert torch.equal(same, again)
    assert not torch.equal(same, other)


def test_fine_tuning_keeps_what_it_knows_by_name(trained, shapes):
    old = load_model(trained.model)
    new, _ = plan_training(
        old, load_dataset(shapes).splits["train"], ["new", "star", "circle"], train_options()
    )
    assert torch.equal(new.head.classify.weight[1:], old.head.classify.weight[[3, 0, 4]])
    assert torch.equal(new.rpn.output.weight, old.rpn.output.weight)
    assert new.spec.classes == ["new", "star", "circle"]


def test_a_set_without_splits_is_later_scored_on_the_images_held_out(trained, tmp_path):
    for number in range(14):
        write_image(tmp_path / "set" / f"{number}.jpg")
        objects = [("dot", 5, 5, 5, 5), ("edge", 1, 1, 100, 9)] if number % 3 else []
        write(tmp_path / "set" / f"{number}.xml", voc_xml(objects))
    detector = Detector(trained.model, "cpu")
    run = detector.train(tmp_path / "set", out=tmp_path / "run", epochs=2, imgsz=128)
    assert detector.classes == ["dot", "edge"]
    held = len(json.loads((run.folder / "split.json").read_text())["val"])
    assert 1 <= held <= 3
    assert detector.val(tmp_path / "set") == run.scores
    assert [detector.val(tmp_path / "set", split=split).images for split in ("train", "all")] == [
        14 - held,
        14,
    ]


def test_one_image_trains(tmp_path, capsys):
    write(write_image(tmp_path / "set/a.png", (40, 300)).with_suffix(".txt"), "0 0.5 0.5 0.5 0.2")
    run = Detector("tiny", "cpu").train(tmp_path / "set", out=tmp_path / "run", batch=1, **QUICK)
    assert (run.scores.images, Detector(run.model).classes) == (1, ["0"])
    assert "scores are those of the training images" in capsys.readouterr().err


def test_a_run_that_fails_before_its_first_result_leaves_the_folder_free(shapes, tmp_path, monkeypatch):
    def exhausted(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("frcnn.model.faster_rcnn.FasterRcnn.losses", exhausted)
    for _ in range(2):
        with pytest.raises(FrcnnError, match="out of memory"):
            Detector("tiny", "cpu").train(shapes, out=tmp_path / "run", **QUICK)


def test_time_alone_ends_a_run(shapes, tmp_path):
    run = Detector("tiny", "cpu").train(
        shapes, out=tmp_path / "run", **{**QUICK, "epochs": None, "time": 0.01}
    )
    assert 0 < run.epochs < 1
    assert Detector(run.model).classes == ["circle", "square", "triangle", "star"]


@pytest.mark.parametrize("steps", [None, 100_000])
def test_a_timed_schedule_runs_its_whole_course_despite_pauses_and_slowdowns(steps):
    now = [10.0]
    rates = []
    state = TrainState()
    schedule = Schedule(state, steps, deadline=110, clock=lambda: now[0])
    while state.progress < 1:
        rates.append(schedule.lr_scale())
        now[0] += 0.1 if now[0] < 60 else 0.3
        schedule.advance(reserve=5)
        if state.step % 150 == 0:
            now[0] += 4
            schedule.restart_clock()
    assert 104.5 < now[0] <= 105
    peak = int(np.argmax(rates))
    assert rates[: peak + 1] == sorted(rates[: peak + 1])
    assert rates[peak:] == sorted(rates[peak:], reverse=True)
    assert (rates[0], rates[peak], rates[-1]) == pytest.approx((0.02, 1, 0.02), abs=0.005)


def test_a_counted_schedule_takes_exactly_its_steps():
    state = TrainState()
    schedule = Schedule(state, 37, deadline=math.inf)
    while state.progress < 1:
        assert state.progress == pytest.approx(state.step / 37)
        schedule.advance()
    assert state.step == 37


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), (2.5, 2.5), ("10m", 600), ("1h30m", 5400), ("1.5H", 5400), ("3 min", 180)],
)
def test_durations(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "soon", "0", "-5m", "10ms", "1..2", "1h30"])
def test_bad_durations(text):
    with pytest.raises(FrcnnError, match="not a duration"):
        seconds(text)


def test_size_pyramid_and_limits_follow_the_data():
    small = PRESETS["small"]
    large = Measurements([sample([[0, 0, 400, 300]])] * 4)
    tiny = Measurements([sample([[i, 0, i + 16, 10] for i in range(900)])])
    assert (large.image_size(small), tiny.image_size(small)) == small.image_sizes
    assert (large.strides(320), tiny.strides(512)) == ([8, 16, 32], [4, 8, 16, 32])
    assert (large.mosaic_share(), tiny.mosaic_share()) == (0, 0.5)
    assert large.canvas(512) == (512, 384)
    assert tiny.rois(128) > 900
    for measured in (large, tiny):
        assert measured.anchor_fit(512, measured.anchors(512, measured.strides(512))) > 0.85
    specks = Measurements([sample([[0, 0, 3, 3]])])
    assert specks.anchors(512, [4, 8])[0] == [[4, 4]] * 3  # never smaller than a cell


@pytest.mark.parametrize("seed", range(20))
def test_augmented_boxes_stay_on_their_objects(seed, tmp_path):
    boxes = [[20, 30, 80, 100], [150, 110, 300, 200]]
    image = Image.new("RGB", (300, 200))
    for box, colour in zip(boxes, ("red", "blue"), strict=True):
        ImageDraw.Draw(image).rectangle([box[0], box[1], box[2] - 1, box[3] - 1], colour)
    image.save(tmp_path / "a.png")
    samples = [sample(boxes, image.size, str(tmp_path / "a.png"), [0, 2])]
    plan = replace(PLAN, image_size=192, canvas=(192, 128))
    augmenter = training_augmenter(samples, tiny_model().spec, plan, train_options())
    example = augmenter.example([0] * (4 if seed % 2 else 1), np.random.default_rng(seed))

    pixels = np.asarray(example.image, int)
    for channel in (0, 2):
        coloured = pixels[..., channel] - pixels[..., 1] > 60
        inner, outer = np.zeros((2, 128, 192), bool)
        for x1, y1, x2, y2 in example.boxes[example.labels == channel].round().astype(int):
            inner[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1] = outer[
                max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1
            ] = True
        assert coloured[inner].all()
        assert not coloured[~outer].any()


def test_a_rare_class_is_shown_more_often_and_even_classes_are_not():
    common = sample([[0, 0, 9, 9]])
    rare = sample([[0, 0, 9, 9]] * 2, labels=[0, 1])
    empty = sample([])
    shown = with_rare_classes_repeated([common] * 98 + [rare, empty])
    assert [shown.count(own) for own in (common, rare, empty)] == [98, 5, 1]
    many = [sample([[0, 0, 9, 9]], labels=[label]) for label in range(80)]
    assert with_rare_classes_repeated(many) == many


def test_the_default_length_follows_the_size_of_the_set_and_the_device():
    recipe = PRESETS["small"].recipe
    assert [default_epochs(recipe, n, on_gpu=False) for n in (20, 200, 2000, 50_000)] == [150, 40, 8, 3]
    assert default_epochs(recipe, 50_000, on_gpu=True) == 12


def test_a_run_without_a_time_says_how_long_it_will_take(shapes, tmp_path, capsys):
    Detector("tiny", "cpu").train(shapes, out=tmp_path / "run", **QUICK)
    assert "of training to go" in capsys.readouterr().err


def test_collating_cuts_no_object_off():
    def example(count):
        return Example(
            Image.new("RGB", (32, 32)), (32, 32), np.ones((count, 4)), np.ones(count), np.arange(count) == 0
        )

    targets = collate([example(0), example(1001)], (0, 0, 0), row_step=100).targets
    assert targets.valid.shape == (2, 1100)
    assert (targets.valid.sum(1).tolist(), targets.ignored.sum(1).tolist()) == ([0, 1000], [0, 1])


def test_mixed_shapes_make_two_shapes_of_batch_and_every_image_is_seen(tmp_path):
    sizes = [(100 + 7 * n, 60 + n) for n in range(7)] + [(50 + 3 * n, 120) for n in range(5)]
    samples = [
        sample(
            [[1, 1, 9, 9]] * (1 + n % 3),
            size,
            str(write_image(tmp_path / f"{n}.png", size)),
            [n] * (1 + n % 3),
        )
        for n, size in enumerate(sizes)
    ]
    augmenter = plain_augmenter(samples, ResizeRule(140), flip=True)
    loader = Loader(augmenter, 2, 0, torch.device("cpu"), few_shapes=True)
    epoch = list(islice(loader.batches(), loader.steps_per_epoch))
    assert {(*b.images.shape[1:3], b.targets.valid.shape[1]) for b in epoch} == {(96, 160, 3), (160, 96, 3)}
    assert {label for batch in epoch for label in batch.targets.labels[:, 0].tolist()} == set(range(12))


def test_photos_too_many_for_memory_are_read_once_and_always_look_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(image_cache, "CACHE_BYTES", 100_000)
    paths = [write_image(tmp_path / f"{n}.jpg", (640, 480)) for n in range(4)]
    samples = [sample([], (640, 480), str(path)) for path in paths]
    cache = image_cache.ImageCache(samples, ResizeRule(160))
    first = [np.asarray(cache[own]) for own in samples]
    assert np.abs(first[0] - np.asarray(Image.open(paths[0]).resize((160, 120)), float)).mean() < 2
    for path in paths:
        path.unlink()
    assert np.array_equal([np.asarray(cache[own]) for own in samples], first)
