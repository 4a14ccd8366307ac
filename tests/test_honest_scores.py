"""No ordinary habit puts an image that was trained on into a score."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, ROW, contents, reported, rows_of, write, write_image, yolo_pair
from PIL import Image

import frcnn
from frcnn import Detector, FrcnnError
from frcnn.datasets import duplicates
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.splitting import hold_out
from frcnn.weights.model_file import load_model, save_model


def scene(number, size=(96, 72)):
    blobs = np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(blobs).resize(size)


def add(folder, name, image, row=ROW, **options):
    write((folder / name).with_suffix(".txt"), row)
    image.save(folder / name, **options)


def held_out(folder, seed=0):
    _, validation = hold_out(load_dataset(folder).splits["all"], seed)
    return {Path(sample.image).name for sample in validation}


def test_the_split_stays_when_images_come_go_and_are_renamed(tmp_path):
    for number in range(199):
        add(tmp_path, f"{number}.png", scene(number))
    first = held_out(tmp_path)
    assert 20 <= len(first) <= 40
    assert first != held_out(tmp_path, seed=1)
    for number in range(199, 300):
        add(tmp_path, f"new-{number}.png", scene(number))
    assert {name for name in held_out(tmp_path) if "new" not in name} == first
    for number in range(0, 199, 2):
        (tmp_path / f"{number}.png").unlink()
    for number in range(1, 199, 2):
        for suffix in ("png", "txt"):
            (tmp_path / f"{number}.{suffix}").rename(tmp_path / f"x{number}.{suffix}")
    kept = {f"x{name}" for name in first if int(name[:-4]) % 2}
    assert {name for name in held_out(tmp_path) if "new" not in name} == kept


def roboflow_versions(folder, number):
    for version, turn in enumerate((0, 90, 180)):
        add(folder, f"{number}_jpg.rf.{version:032x}.jpg", scene(number).rotate(turn))


def saved_again(folder, number):
    add(folder, f"{number}_a.png", scene(number))
    add(folder / "other", f"{number}_b.jpg", scene(number), quality=50)
    add(folder / "small", f"{number}_c.webp", scene(number).resize((64, 48)))


def video_frames(folder, number):
    wide = scene(number, (110, 72))
    for frame in range(4):
        name = f"{number}_{np.random.default_rng([number, frame]).integers(10**9)}.jpg"
        add(folder, name, wide.crop((frame, 0, 96 + frame, 72)), f"0 {0.5 - frame / 96} 0.4 0.2 0.4")


@pytest.mark.parametrize("versions", [roboflow_versions, saved_again, video_frames])
def test_near_duplicates_stay_on_one_side(versions, tmp_path):
    for number in range(40):
        versions(tmp_path, number)
    each = len(load_dataset(tmp_path).splits["all"]) // 40
    for seed in range(3):
        names = held_out(tmp_path, seed)
        assert len(names) == each * len({name.partition("_")[0] for name in names}) >= 3 * each


def test_one_long_video_is_validated_on_its_end(tmp_path):
    wide = scene(0, (200, 72))
    for frame in range(60):
        add(tmp_path, f"frame{frame}.jpg", wide.crop((frame, 0, 96 + frame, 72)))
    assert held_out(tmp_path) == {f"frame{frame}.jpg" for frame in range(51, 60)}


def test_images_of_one_background_with_objects_elsewhere_are_distinct(tmp_path):
    for number, (x, y) in enumerate(np.ndindex(10, 8)):
        image = scene(0)
        image.paste("white", (8 * x + 4, 8 * y + 2, 8 * x + 8, 8 * y + 6))
        add(tmp_path, f"{number}.png", image, f"0 {(8 * x + 6) / 96} {(8 * y + 4) / 72} {4 / 96} {4 / 72}")
    samples = load_dataset(tmp_path).splits["all"]
    assert not len(duplicates.near_duplicate_pairs(samples, duplicates.signatures_of(samples))[0])


def test_another_object_in_the_same_place_is_no_near_duplicate(tmp_path):
    for name, label in (("pawn", 0), ("king", 1)):
        image = scene(0)
        image.paste(("white", "black")[label], (44, 30, 52, 42))
        add(tmp_path, f"{name}.png", image, f"{label} 0.5 0.5 0.1 0.2")
    samples = load_dataset(tmp_path).splits["all"]
    assert not len(duplicates.near_duplicate_pairs(samples, duplicates.signatures_of(samples))[0])


@pytest.mark.parametrize("name", ["bccd", "chess", "steel"])
def test_real_images_that_look_alike_give_a_split_of_the_usual_size(real_data, name):
    samples = load_dataset(real_data / name).splits["train"]
    assert 0.095 < len(hold_out(samples, 0)[1]) / len(samples) < 0.205


def test_copies_are_found_among_many_without_comparing_every_pair():
    rng = np.random.default_rng(0)
    known = np.zeros(20_000, duplicates.SIGNATURE)
    known["thumbnail"] = rng.integers(2, 250, (len(known), 64))
    copies = known[::40].copy()
    copies["thumbnail"] += rng.integers(3, size=(len(copies), 64), dtype=np.uint8)
    copies["digest"] = b"new"
    assert duplicates.copies_among(copies, known).tolist() == list(range(0, len(known), 40))
    assert sum(len(first) for first, _ in duplicates._candidates(known)) < 100 * len(known)


@pytest.fixture(scope="module")
def unsplit(shared, shapes):
    """A set without splits, and a run on it."""

    def train(folder):
        for name in sorted((shapes / "train/images").iterdir())[:30]:
            row = (shapes / "train/labels" / name.name).with_suffix(".txt").read_text()
            add(folder / "set", f"secret-{name.name}", Image.open(name), row)
        Detector("tiny", "cpu").train(folder / "set", out=folder / "run", **QUICK)

    folder = shared("unsplit", train)
    return folder, len(json.loads((folder / "run/split.json").read_text())["val"])


def test_a_copied_model_knows_its_images_under_other_names_and_encodings(unsplit, cli, tmp_path):
    folder, held = unsplit
    model = shutil.copy(folder / "run/best.safetensors", tmp_path / "m.safetensors")
    assert b"secret" not in model.read_bytes()
    for number, path in enumerate((folder / "set").glob("*.jpg")):
        add(
            tmp_path / "moved",
            f"{number}.jpg",
            Image.open(path),
            path.with_suffix(".txt").read_text(),
            quality=70,
        )
    for data in (folder / "set", tmp_path / "moved"):
        done = cli("val", model, data, "--json")
        assert (done.json()["images"], f"leave out {30 - held} images" in done.err) == (held, True)
        assert cli("val", model, data, "--split", "all", "--json").json()["images"] == 30


def test_an_export_knows_its_images_and_refuses_to_flatter_itself(exported, shapes, tmp_path):
    detector = Detector(shutil.copy(exported, tmp_path))
    assert detector.val(f"{shapes}/train+{shapes}/test").images == 12
    with pytest.raises(FrcnnError, match="trained on every labelled image of the all split"):
        detector.val(shapes / "train")


def test_a_run_folder_from_before_format_3_still_uses_its_split_file(unsplit, tmp_path, monkeypatch):
    folder, held = unsplit
    run = shutil.copytree(folder / "run", tmp_path / "run")
    model = load_model(run / "best.safetensors")
    save_model(model, run / "best.safetensors", replace(model.spec, trained_on=""))
    monkeypatch.chdir(tmp_path)
    detector = Detector("run", "cpu")
    monkeypatch.chdir(folder)
    assert [detector.val("set", split=split).images for split in (None, "train", "all")] == [
        held,
        30 - held,
        30,
    ]
    detector.train("set", out=tmp_path / "next", seed=5, imgsz=128, epochs=1)
    before, after = (json.loads((own / "split.json").read_text())["val"] for own in (run, tmp_path / "next"))
    assert after != []
    assert all(entry in before for entry in after)


def test_fine_tuning_never_validates_on_what_an_earlier_run_trained_on(unsplit, tmp_path):
    folder, _ = unsplit
    data = shutil.copytree(folder / "set", tmp_path / "set")
    for number in range(20):
        add(data, f"new-{number}.jpg", scene(number))
    detector = Detector(shutil.copy(folder / "run/best.safetensors", tmp_path / "m.safetensors"), "cpu")
    run = detector.train(data, out=tmp_path / "next", seed=5, imgsz=128, epochs=1)
    before, after = (
        json.loads((own / "split.json").read_text())["val"] for own in (folder / "run", run.folder)
    )
    assert all(entry in before or "new" in entry["file"] for entry in after)
    assert detector.val(data) == run.scores


@pytest.fixture
def leaky(tmp_path):
    """Of the val images, one is a copy of a training image, and one is the next frame."""
    for split, numbers in {"train": range(8), "val": range(8, 12)}.items():
        for number in numbers:
            add(tmp_path / "set" / split, f"{number}.png", scene(number))
    add(tmp_path / "set/val", "copy.jpg", scene(0))
    add(tmp_path / "set/val", "next.png", scene(1).crop((2, 0, 96, 72)).resize((96, 72)))
    return tmp_path / "set"


def test_leaks_across_given_splits_are_reported_and_copies_are_not_scored(leaky, tmp_path):
    problems = reported(frcnn.check(leaky).dataset)
    assert f"copy.jpg: this val image is in train too, as {leaky}/train/0.png" in problems
    assert f"next.png: this val image is a near-duplicate of {leaky}/train/1.png" in problems
    detector = Detector("tiny", "cpu")
    run = detector.train(leaky, out=tmp_path / "run", **QUICK)
    assert (run.scores.images, detector.val(leaky), detector.val(leaky, split="val").images) == (
        5,
        run.scores,
        6,
    )


def test_a_val_split_that_is_the_train_split_is_replaced_also_after_a_resume(leaky, tmp_path):
    def crash(row):
        raise RuntimeError

    config = write(leaky / "data.yaml", "train: train\nval: train\nnames: [a]")
    with pytest.raises(RuntimeError):
        Detector("tiny", "cpu").train(
            config, out=tmp_path / "run", callbacks=[crash], **QUICK | {"epochs": 2}
        )
    detector = Detector(device="cpu")
    run = detector.train(resume=tmp_path / "run")
    trained_on = json.loads((run.folder / "config.json").read_text())["trained_on"]["images"]
    assert (trained_on + run.scores.images, len(rows_of(run.folder / "metrics.csv"))) == (8, 2)
    assert detector.val(config) == run.scores


@pytest.mark.parametrize(("name", "options"), [("renamed.png", {}), ("a.jpg", {"quality": 80})])
def test_an_image_in_two_joined_sets_counts_once_with_the_later_labels(tmp_path, name, options):
    add(tmp_path / "old/val", "a.png", scene(0, (100, 50)))
    add(tmp_path / "old/train", "b.png", scene(1, (100, 50)))
    add(tmp_path / "new", name, scene(0, (100, 50)), "0 0.5 0.5 0.2 0.4", **options)
    scene(1, (100, 50)).save(tmp_path / "new/b.png")  # not labelled there
    dataset = load_dataset(f"{tmp_path}/old+{tmp_path}/new")
    assert contents(dataset) == {
        "train": {"b.png": [("0", 10, 10, 30, 30)]},
        "val": {"a.png": [("0", 40, 15, 60, 35)]},
    }
    assert f"{name}: is the same image as {tmp_path}/old/val/a.png, with other labels" in reported(dataset)


def test_other_images_of_one_name_in_joined_sets_both_count(tmp_path):
    for folder in ("old", "new"):
        yolo_pair(tmp_path / folder, "1.jpg")
    write_image(tmp_path / "new/2.jpg")
    assert len(load_dataset(f"{tmp_path}/old+{tmp_path}/new").splits["all"]) == 3
