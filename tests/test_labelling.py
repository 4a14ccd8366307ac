import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, rows_of, sample, write, write_image

from frcnn import Detections, Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.inference.saving import as_sample
from frcnn.labelling.picking import pick
from frcnn.labelling.review import find_suspects
from frcnn.metrics.diagnosis import Miss, diagnose
from frcnn.metrics.evaluation import Evaluation, Evidence


@pytest.fixture
def project(shapes, tmp_path):
    """Twelve labelled images, and twelve to label, of which two share a name."""
    shutil.copytree(shapes / "val", tmp_path / "data")
    shutil.copytree(shapes / "test/images", tmp_path / "data/new")
    write(tmp_path / "data/classes.txt", "\n".join(load_dataset(shapes).classes))
    (tmp_path / "data/more").mkdir()
    (tmp_path / "data/new/test-001.jpg").rename(tmp_path / "data/more/test-000.jpg")
    return tmp_path / "data"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_turn_of_the_loop_with_label_studio(cli, trained, project):
    before = files_in(project)
    done = cli("label", trained.model, project, "--count", 12, "--to", "label-studio", "--out", "batch")
    assert done.out.startswith("12 of 12 unlabelled images are in batch, with ")
    tasks = json.loads(Path("batch/tasks.json").read_text())
    assert all(0 < own["score"] <= 1 for task in tasks for own in task["predictions"][0]["result"])

    # The person submits all but two as they are, and the export lies far from the images.
    twins = [task for task in tasks if "test-000" in task["data"]["image"]]
    left = [task for task in tasks if task not in twins][:2]
    export = [task | {"annotations": [] if task in left else task["predictions"]} for task in tasks]
    write(Path("batch/export.json"), export)
    command = shlex.split(done.out.splitlines()[-1])
    for data in (command[2], f"{project}+{write(Path('far/away.json'), export)}", f"{project}+batch"):
        joined = load_dataset(data)
        assert (len(joined.samples()), len(twins)) == (22, 2)
        second = cli(
            "label", trained.model, data, "--to", "voc", "--out", f"next{len(data)}", "--json"
        ).json()
        assert sorted(Path(image).name for image in second["images"]) == sorted(
            task["data"]["image"].rpartition("/")[2] for task in left
        )
    assert command[:2] + command[3:] == ["frcnn", "train", "--model", str(trained.model)]
    assert files_in(project) == before


@pytest.mark.parametrize("to", ["cvat", "labelme", "coco", "yolo"])
def test_a_folder_of_images_is_prelabelled_as_predict_would(to, trained, shapes, tmp_path):
    photos = shutil.copytree(shapes / "test/images", tmp_path / "photos")
    write(photos / "broken.jpg", "no image")
    detector = Detector(trained.model, "cpu")
    batch = detector.label(photos, count=3, to=to, out=tmp_path / "out")
    written = contents(load_dataset(batch.folder))["all"]
    assert sorted(written) == sorted(Path(image).name for image in batch.images)
    for image in batch.images:
        found = detector.predict(image)
        np.testing.assert_allclose([row[1:] for row in written[Path(image).name]], found.boxes, atol=0.1)
    assert any(b"score" in content for content in files_in(batch.folder).values()) == (to != "yolo")


def test_label_says_why_it_has_nothing_to_do(trained, shapes, tmp_path):
    detector = Detector(trained.model, "cpu")
    with pytest.raises(FrcnnError, match="every image has labels"):
        detector.label(shapes, to="cvat", out=tmp_path / "out")
    write_image(tmp_path / "photos/a.jpg")
    with pytest.raises(FrcnnError, match="no labels to review"):
        detector.label(tmp_path / "photos", review=True, to="cvat", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def detections(rows, image=None):
    """rows: (label, score, x1, y1, x2, y2)"""
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int), ["common", "rare"], 100, 50, image)


def test_picking_prefers_doubt_and_rare_classes_and_skips_near_duplicates(tmp_path):
    box = (10, 10, 30, 30)
    rows = {"sure": (0, 0.99), "unsure": (0, 0.5), "rare": (1, 0.5)}
    found = [
        detections([(*row, *box)], str(write_image(tmp_path / f"{name}.png"))) for name, row in rows.items()
    ]
    known = sample([box] * 20, (100, 50), str(write_image(tmp_path / "known.png")))
    for name in ("rare", "known"):
        copy = shutil.copy(tmp_path / f"{name}.png", tmp_path / f"{name} copy.png")
        found.append(replace(found[2], image=str(copy)))
    assert pick([as_sample(own) for own in found], found, [known], count=5) == [2, 1, 0]


@pytest.fixture
def evaluation():
    """Six images that are labelled rightly, and one for each kind of mistake."""
    good = [(0, 0.95, 10, 10, 30, 30)]
    box = good[0][2:]
    other = (50, 10, 70, 30)
    cases = [([box], good)] * 6 + [
        ([box, (11, 10, 31, 30)], good),
        ([box, (60, 20, 61, 21)], good),
        ([box, other], good),
        ([box], [*good, (1, 0.9, *other)]),
        ([box], [(1, 0.9, *box)]),
        ([box, other], [*good, (0, 0.3, *other)]),  # the model's own miss
    ]
    samples = [sample(boxes, (100, 50), f"{number}.jpg") for number, (boxes, _) in enumerate(cases)]
    count = sum(len(boxes) for boxes, _ in cases)
    evidence = Evidence(np.zeros(count), np.full(count, 0.01))
    return Evaluation(samples, ["common", "rare"], [detections(rows) for _, rows in cases], evidence)


def test_a_review_marks_each_kind_of_mistake_and_changes_no_box(evaluation):
    suspects = find_suspects(evaluation, 0.5, count=50)
    assert {own.sample.image: own.sample.notes for own in suspects} == {
        "6.jpg": ["", "remove this common (labelled twice)?"],
        "7.jpg": ["", "remove this common (a pixel or two)?"],
        "8.jpg": ["", "remove this common (around nothing)?"],
        "9.jpg": ["", "add this rare?"],
        "10.jpg": ["change common to rare?"],
    }
    for own in suspects:
        np.testing.assert_array_equal(own.sample.boxes[: len(own.unchanged.boxes)], own.unchanged.boxes)
    assert suspects[-1].sample.image == "8.jpg"  # the least certain


def test_the_model_is_not_blamed_for_such_labels(evaluation):
    misses = {kind: int(mask.sum()) for kind, mask in diagnose(evaluation, 0.5).misses.items() if mask.any()}
    assert misses == {Miss.BAD_LABEL: 3, Miss.WRONG_CLASS: 1, Miss.LOW_SCORE: 1}


@pytest.mark.parametrize("to", ["label-studio", "cvat", "labelme", "yolo"])
def test_a_reviewed_image_replaces_the_old_one(cli, trained, project, to):
    spoiled = project / "labels/val-003.txt"
    spoiled.write_text(spoiled.read_text() + "0 0.5 0.5 0.008 0.008\n")
    words = (
        "label",
        trained.model,
        project,
        "--review",
        "--count",
        1,
        "--conf",
        1,
        "--to",
        to,
        "--out",
        "batch",
    )
    assert cli(*words, "--json").json()["images"] == [str(project / "images/val-003.jpg")]
    (row,) = rows_of(Path("batch/review.csv"))
    assert (row["file"], "a pixel or two" in row["suggestion"]) == ("val-003.jpg", True)
    marked = [path.name for path, content in files_in(Path("batch")).items() if b"a pixel or two" in content]
    assert len(marked) == (1 if to == "yolo" else 2)

    write(Path("export/labels/val-003.txt"), "")
    joined = contents(load_dataset(f"{project}+export"))["all"]
    assert (len(joined), joined["val-003.jpg"]) == (12, [])
