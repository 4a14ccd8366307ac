"""Each augmentation keeps a box on its object, and the options that choose them reach the run."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import PLAN, QUICK, before_step, rows_of, sample, tiny_model, train_options
from PIL import Image

from frcnn import Detector, FrcnnError
from frcnn.training.augment import training_augmenter

BOX = (40, 30, 90, 60)


@pytest.fixture
def examples(tmp_path):
    """Of an image with a red ellipse, whose right end is yellow."""
    ys, xs = np.mgrid[:120, :160] + 0.5
    inside = ((xs - 65) / 25) ** 2 + ((ys - 45) / 15) ** 2 <= 1
    Image.fromarray(255 * np.uint8(np.dstack([inside, inside & (xs > 80), 0 * inside]))).save(
        tmp_path / "a.png"
    )
    samples = [sample([BOX], (160, 120), str(tmp_path / "a.png"))]
    plan = replace(PLAN, image_size=160, canvas=(224, 224))

    def make(transform=None, **options):
        augmenter = training_augmenter(samples, tiny_model().spec, plan, train_options(**options), transform)
        return [augmenter.example([0], np.random.default_rng(seed)) for seed in range(24)]

    return make


def heading(example):
    """Where the yellow end points, in degrees."""
    red, green, _ = np.asarray(example.image).transpose(2, 0, 1) > 170
    y, x = np.argwhere(green).mean(0) - np.argwhere(red).mean(0)
    return np.degrees(np.arctan2(y, x))


@pytest.mark.parametrize(
    ("options", "quarters"),
    [
        ({}, {0, 2}),
        ({"flip": False, "vflip": True}, {0}),
        ({"flip": False, "quarter_turns": True}, {0, 1, 2, 3}),
        ({"overhead": True}, {0, 1, 2, 3}),
        ({"overhead": True, "quarter_turns": False}, {0, 2}),
        ({"flip": False, "rotate": 30}, {0}),
    ],
)
def test_the_box_stays_tight_around_its_object(examples, options, quarters):
    made = examples(**options)
    for example in made:
        ys, xs = np.nonzero(np.asarray(example.image)[..., 0] > 170)
        np.testing.assert_allclose(example.boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=2)
    assert {round(heading(example) / 90) % 4 for example in made} == quarters
    assert (max(abs(heading(own) + 45) % 90 for own in made) > 60) == ("rotate" in options)


def test_strengths_of_one_and_zero_change_nothing(examples):
    def spread(made):
        widths = [example.boxes[0, 2] - example.boxes[0, 0] for example in made]
        return np.ptp(widths), np.ptp([np.asarray(example.image)[..., 0].max() for example in made])

    assert spread(examples(scale=1, colour=0)) == pytest.approx((0, 0), abs=1e-3)
    assert min(spread(examples())) > 10


def test_a_users_transform_may_change_the_size_and_drop_boxes(examples):
    def halved(image, boxes, labels):
        return image[::2, ::2], [*boxes / 2, [0, 0, 9, 9], [5, 5, 5, 5]], [*labels + 1, -1, 0]

    for ours, theirs in zip(examples(), examples(halved), strict=True):
        np.testing.assert_allclose(theirs.boxes, [*ours.boxes, [0, 0, 18, 18]], atol=1e-3)
        assert (theirs.size, theirs.labels[0], theirs.ignored.tolist()) == (ours.size, 1, [False, True])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda image, boxes, labels: image, "the image, boxes"),
        (lambda image, boxes, labels: (image / 255, boxes, labels), "uint8"),
        (lambda image, boxes, labels: (image, boxes, labels + 3), "from -1 to 2"),
    ],
)
def test_a_wrong_result_of_a_transform_is_explained(examples, transform, message):
    with pytest.raises(FrcnnError, match=message):
        examples(transform)


def test_a_run_with_a_transform_is_resumed_only_with_one(few, tmp_path):
    calls = []

    def noting(*parts):
        calls.append(len(parts))
        return parts

    def interrupt():
        raise FrcnnError("stop")

    with before_step(2, interrupt), pytest.raises(FrcnnError, match="stop"):
        Detector("tiny", "cpu").train(few, out=tmp_path, transform=noting, **QUICK)
    with pytest.raises(FrcnnError, match="has a transform"):
        Detector().train(resume=tmp_path)
    calls.clear()
    assert Detector().train(resume=tmp_path, transform=noting).epochs == 1
    assert len(calls) >= 16
    with pytest.raises(FrcnnError, match="define it in a module"):
        Detector("tiny", "cpu,cpu").train(few, transform=noting)


def test_patience_ends_a_run_whose_score_has_stopped_rising(few, trained, tmp_path, monkeypatch):
    aps = iter([0.2, 0.3, 0.25, 0.3, 0.1, 0.9])
    monkeypatch.setattr("frcnn.training.validation.Validator.is_due", lambda *_, **__: True)
    monkeypatch.setattr(
        "frcnn.training.validation.Validator.validate", lambda self: dict.fromkeys(self.columns, next(aps))
    )
    monkeypatch.setattr("frcnn.training.validation.Validator.best", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Detector(trained.model, "cpu").train(few, out=tmp_path, epochs=9, patience=2, batch=24)
    assert [row["AP"] for row in rows_of(tmp_path / "metrics.csv")] == ["0.2", "0.3", "0.25", "0.3"]
