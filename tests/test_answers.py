"""Thresholds, counts, chosen classes and comparisons."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, rows_of, sample, write_image
from PIL import Image
from test_diagnosis import BOX, CLASSES, FAR, result

import frcnn
from frcnn import Detections, Detector, FrcnnError
from frcnn.config import by_class
from frcnn.datasets.classes import class_map
from frcnn.metrics.comparison import weighted_aps
from frcnn.metrics.matching import match
from frcnn.metrics.overlaps import overlaps_of
from frcnn.metrics.scores import score
from frcnn.metrics.thresholds import Target, best_by_class, for_target
from frcnn.weights.model_file import load_model, save_model


@pytest.fixture
def detector(trained):
    return Detector(trained.model, "cpu")


def matching_of(rows):
    """rows: (class, score, whether it is right). Each right one has an object."""
    samples = [sample([BOX] * right, labels=[label] * right) for label, _, right in rows]
    return match(samples, [result([(BOX, label, own)])[0] for label, own, _ in rows], len(CLASSES))


def test_a_class_with_enough_objects_gets_a_threshold_of_its_own():
    rows = [(0, 0.9, 1)] * 100 + [(0, 0.4, 0)] * 100 + [(1, 0.2, 1)] * 16 + [(2, 0.2, 1)] * 3
    matching = matching_of(rows)
    best = best_by_class(matching, CLASSES)
    assert list(best) == ["a", "b"]
    assert best["b"] <= 0.2 < 0.4 < min(best["a"], matching.best_confidence())


@pytest.mark.parametrize(
    ("target", "reached"), [(Target("recall", 0.7), (0.75, 0.75)), (Target("precision", 0.9), (0.5, 1))]
)
def test_a_target_is_met_at_the_least_cost(target, reached):
    scores = {0.9: 1, 0.8: 1, 0.7: 0, 0.6: 1, 0.5: 0, 0.4: 0, 0.3: 1}
    matching = matching_of([(0, *pair) for pair in scores.items()])
    thresholds = for_target(matching, target, np.float32([0.5] * 3))
    assert (matching.at(thresholds).recall[0], matching.at(thresholds).precision[0]) == reached
    assert thresholds[1] == 0.5


def test_images_are_rightly_called_empty_or_not():
    samples = [sample([BOX]), sample([BOX], labels=[1]), sample([]), sample([])]
    found = [result(rows)[0] for rows in ([(FAR, 0, 0.9)], [(BOX, 1, 0.3)], [(BOX, 0, 0.6)], [])]
    scores = score(samples, found, CLASSES, "val").at(match(samples, found, 3), np.float32([0.5] * 3))
    assert (scores.image_accuracy, scores.missed_images, scores.false_alarm_images) == (0.5, 1, 1)
    assert "nothing is detected of b" in str(scores)


@pytest.mark.parametrize("conf", ["high", "a=2", "a=0.1,a=0.2", "0,4", "a=", [0.5], float("nan")])
def test_a_wrong_conf_is_refused(conf):
    with pytest.raises(FrcnnError, match="conf"):
        by_class(conf)


def test_a_threshold_for_a_class_works_everywhere(cli, detector, shapes, tmp_path):
    import onnxruntime
    from starlette.testclient import TestClient

    from frcnn.config import ServeOptions, checked
    from frcnn.serve.app import create_app

    image = next(found.image for found in detector.stream(shapes / "val/images") if len(found) > 1)
    everything = detector.predict(image, conf=0.02)
    name = everything.names[-1]
    conf = f"0.99,{name}=0.02"
    expected = everything[(everything.names == name) | (everything.scores >= 0.99)].names
    assert 0 < len(expected) < len(everything)
    assert [
        own["label"]
        for own in cli("predict", detector.path, image, "--conf", conf, "--json").json()["detections"]
    ] == expected
    with TestClient(
        create_app(detector._predictor, checked(ServeOptions, {"conf": conf})), "http://localhost"
    ) as client:
        assert len(client.post("/predict", content=Path(image).read_bytes()).json()["detections"]) == len(
            expected
        )
    export = detector.export(to="onnx", out=tmp_path / "m.onnx", conf=conf, samples=image)
    _, _, labels = onnxruntime.InferenceSession(export).run(None, {"image": np.array(Image.open(image))})
    assert {detector.classes[label] for label in labels} == set(expected)
    assert Detector(export).thresholds[name] == 0.02
    assert f"did you mean {name!r}" in cli(
        "val", detector.path, shapes, "--conf", f"{name}x=0.1"
    ).err.replace(name + "?", repr(name))


def test_val_finds_thresholds_for_a_recall_and_a_model_keeps_them(cli, detector, shapes):
    done = cli(
        "val", detector.path, shapes, "--recall", 0.8, "--save-model", "new/m.safetensors", "--json"
    ).json()
    assert "these thresholds take recall from" in done["notes"][0]
    for own in done["classes"]:
        assert own["recall"] >= 0.8 or f"No threshold gives {own['name']}" in " ".join(done["notes"])
    assert cli("val", "new/m.safetensors", "--json", shapes).json()["classes"] == done["classes"]
    assert "it exists" in cli("val", detector.path, shapes, "--save-model", "new/m.safetensors").err


def test_the_table_has_a_row_for_every_image(cli, detector, shapes, tmp_path):
    Image.new("RGB", (160, 128), "grey").save("=blank.png")
    names = detector.classes[:2]
    words = ("predict", detector.path, shapes / "val/images", "=blank.png", "--classes", ",".join(names))
    assert cli(*words, "--csv", "counts.csv").out.endswith("in 13 images; the results are in counts.csv\n")
    *rows, blank = rows_of(Path("counts.csv"))
    assert blank == {"image": "'=blank.png", "frame": "", "time": "", "objects": "0"} | dict.fromkeys(
        names, "0"
    )
    for row, found in zip(rows, detector.stream(shapes / "val/images"), strict=True):
        assert [int(row[name]) for name in names] == [found.names.count(name) for name in names]
    assert "it exists" in cli(*words, "--csv", "counts.csv").err
    assert not Path("runs").exists()


def test_crops_lie_in_a_folder_for_each_class(tmp_path):
    image = str(write_image(tmp_path / "a.png"))
    boxes = np.float32([[10.5, 5, 30, 20], [0, 0, 9, 9]])
    found = Detections(boxes, np.float32([0.9, 0.8]), np.arange(2), ["cat", "../up"], 100, 50, image)
    out = frcnn.save_crops([found], out=tmp_path / "out")
    assert sorted(path.relative_to(out).as_posix() for path in out.rglob("*.jpg")) == [
        "-.-up/a-2.jpg",
        "cat/a-1.jpg",
    ]
    assert np.array_equal(found.crops()[0], np.array(Image.open(image))[5:20, 10:30])


def test_captions_do_not_bury_small_objects():
    corners = np.mgrid[100:300:16, 100:300:16].reshape(2, -1).T
    boxes = np.float32(np.hstack([corners, corners + 12]))
    found = Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), ["platelet"], 400, 400)
    pixels = np.array(found.draw(Image.new("RGB", (400, 400))))
    assert not pixels[corners[:, 1] + 6, corners[:, 0] + 6].any()
    assert pixels[88:98].any()  # those with room keep theirs


@pytest.mark.parametrize(
    ("wanted", "becomes"),
    [
        (["b", "C++"], [None, "b", "C++"]),
        (["pet=a+b"], ["pet", "pet", None]),
        (["a", "other=*"], ["a", "other", "other"]),
        (["language=C++"], [None, None, "language"]),
    ],
)
def test_classes_are_narrowed_and_merged(wanted, becomes):
    mapping = class_map(wanted, ["a", "b", "C++"])
    assert [mapping[name] for name in ("a", "b", "C++")] == becomes


def test_a_model_of_merged_classes_is_scored_on_the_original_labels(detector, shapes, few, tmp_path):
    a, b, c, _ = detector.classes
    objects = {own.name: own.objects for own in detector.val(shapes).classes}
    narrowed = detector.val(shapes, classes=[c, a])
    assert [(own.name, own.AP) for own in narrowed.classes] == [
        (name, next(own.AP for own in detector.val(shapes).classes if own.name == name)) for name in (c, a)
    ]
    detector.train(few, out=tmp_path, classes=f"both={a}+{b},{c}", epochs=1, imgsz=QUICK["imgsz"])
    counted = {own.name: own.objects for own in Detector(tmp_path, "cpu").val(shapes, split="val").classes}
    assert counted == {"both": objects[a] + objects[b], c: objects[c]}


def test_the_bootstraps_ap_is_cocos(detector, shapes):
    from frcnn.datasets.discovery import load_dataset

    samples = load_dataset(shapes).splits["val"]
    found = detector.predict([own.image for own in samples], conf=0.005)
    weights = np.array([[1.0] * 12, [2, 0] * 6])
    resampled = [(samples, found), (samples[::2] * 2, found[::2] * 2)]
    expected = [score(*own, detector.classes, "val").AP for own in resampled]
    assert weighted_aps(overlaps_of(samples, found), 4, weights) == pytest.approx(expected, abs=1e-6)


def test_a_comparison_tells_progress_from_noise(cli, trained, shapes):
    model = load_model(trained.model)
    save_model(model, Path("alike.safetensors"), replace(model.spec, detection_nms_iou=0.52))
    model.head.refine.bias.data += 1
    save_model(model, Path("worse.safetensors"))
    words = ("val", trained.model, "alike.safetensors", "worse.safetensors", shapes)
    *_, alike, worse = cli(*words).out.splitlines()
    assert (alike.endswith("this may be chance"), worse.endswith(": worse")) == (True, True)
    first, _, last = cli(*words, "--json").json()["models"]
    assert (
        last["difference"]["low"]
        < last["AP"] - first["AP"]
        == last["difference"]["AP"]
        < last["difference"]["high"]
    )
    assert "--out is for one model" in cli(*words, "--out", "x").err
