"""Folders in the middle of the work: half labelled, with stale files, and with frcnn's own output in them."""

import shutil

import pytest
from helpers import (
    QUICK_OPTIONS,
    ROW,
    before_step,
    contents,
    reported,
    voc_xml,
    write,
    write_image,
    yolo_pair,
)

import frcnn
from frcnn import FrcnnError
from frcnn.datasets.discovery import load_dataset


def count(data, **options):
    return {split: own["images"] for split, own in frcnn.check(data, **options).to_dict()["splits"].items()}


@pytest.fixture
def half_labelled(tmp_path):
    """Six images with an object, one labelled as empty, and thirteen not yet labelled."""
    for number in range(20):
        write_image(tmp_path / f"set/{number}.jpg")
        if number < 7:
            write(tmp_path / f"set/{number}.txt", ROW if number else "")
    write(tmp_path / "set/classes.txt", "cat")
    return tmp_path / "set"


def test_many_images_without_labels_are_left_out_in_one_line(half_labelled, cli):
    (problem,) = load_dataset(half_labelled).problems
    assert "13 of 20 images have no label file" in problem.message
    assert (count(half_labelled), count(half_labelled, unlabelled="background")) == ({"all": 7}, {"all": 20})
    assert cli("convert", half_labelled, "--to", "yolo", "--out", "copy").status == 0
    assert count("copy") == {"all": 7}
    for option, images in (((), 7), (("--unlabelled", "background"), 20)):
        done = cli("train", half_labelled, *QUICK_OPTIONS, "--epochs", 1, *option)
        assert (done.status, f"images: {images} all" in done.err) == (0, True)


def test_a_few_images_without_labels_are_background(tmp_path):
    for number in range(30):
        write_image(tmp_path / f"{number}.jpg")
        if number >= 3:
            write(tmp_path / f"{number}.txt", ROW)
    assert (count(tmp_path), count(tmp_path, unlabelled="skip")) == ({"all": 30}, {"all": 27})
    with pytest.raises(FrcnnError, match="unlabelled must be skip or background"):
        count(tmp_path, unlabelled="ignore")


def test_a_split_without_labels_does_not_become_background(tmp_path):
    for name in ("a/train/1.jpg", "b/train/2.jpg", "b/test/3.jpg"):
        yolo_pair(tmp_path, name)
    write_image(tmp_path / "a/test/4.jpg")
    assert list(contents(load_dataset(f"{tmp_path}/a+{tmp_path}/b"))["test"]) == ["3.jpg"]
    copy = frcnn.convert(tmp_path / "a", to="yolo", out=tmp_path / "copy")
    assert ((copy / "images/test/4.jpg").exists(), (copy / "labels/test/4.txt").exists()) == (True, False)


def test_mostly_empty_labels_are_reported(half_labelled):
    for number in range(7, 20):
        write(half_labelled / f"{number}.txt", "")
    assert "the labels of 14 of 20 images are empty" in reported(load_dataset(half_labelled))


@pytest.fixture
def two_splits(tmp_path):
    yolo_pair(tmp_path, "train/images/a.jpg")
    yolo_pair(tmp_path, "valid/images/b.jpg")
    write(tmp_path / "data.yaml", "train: train/images\nval: valid/images\nnames: [cat, dog]")
    return tmp_path


@pytest.mark.parametrize("place", ["valid/labels", "valid/images", "valid", "."])
def test_a_class_list_that_contradicts_data_yaml_is_refused(two_splits, place):
    write(two_splits / place / "classes.txt", "dog\ncat")
    with pytest.raises(FrcnnError, match=r"classes\.txt: class 0 is 'dog' here, and 'cat' in .*data\.yaml"):
        load_dataset(two_splits)


def test_a_class_list_may_be_shorter_longer_or_from_before_a_renaming(two_splits):
    write(two_splits / "train/labels/classes.txt", "Cat")
    write(two_splits / "valid/labels/classes.txt", "cat\ndog\nbird")
    assert load_dataset(two_splits).problems == []
    write(two_splits / "classes.txt", "chat\nchien")
    dataset = load_dataset(two_splits)
    assert (dataset.classes, "whose names are used" in reported(dataset)) == (["cat", "dog"], True)


@pytest.mark.parametrize(
    ("stated", "box"),
    [((200, 100), (21, 21, 180, 60)), ((50, 25), (6, 6, 45, 15))],
    ids=["shrunk", "enlarged"],
)
def test_boxes_follow_an_image_that_was_resized_after_labelling(tmp_path, stated, box):
    write(write_image(tmp_path / "a.jpg").with_suffix(".xml"), voc_xml([("x", *box)], stated))
    assert contents(load_dataset(tmp_path))["all"]["a.jpg"] == [("x", 10, 10, 90, 30)]


@pytest.mark.report
@pytest.mark.parametrize("place", [".", "images", "images/mine", "new/folder"])
def test_no_output_in_a_data_folder_is_read_as_data(cli, trained, few, tmp_path, place):
    data = shutil.copytree(few / "train", tmp_path / "set")
    (data / "images/mine").mkdir()
    shutil.copy(few / "data.yaml", tmp_path)
    write(data / "classes.txt", "circle\nsquare\ntriangle\nstar")
    before = frcnn.check(data).to_dict()
    out = data / place
    for words in (
        ("predict", trained.model, data / "images/train-000.jpg", "--out", out),
        ("val", trained.folder, data, "--split", "all", "--out", out, "--devkit", out),
        ("anchors", data, "--model", "tiny", "--out", out),
    ):
        assert cli(*words).status == 0
    assert frcnn.check(data).to_dict() == before


def test_a_run_inside_its_data_resumes_after_more_output(cli, trained, few, tmp_path):
    def fail():
        raise FrcnnError("stop")

    data = shutil.copytree(few / "train", tmp_path / "set")
    with before_step(2, fail):
        assert "--resume" in cli("train", data, *QUICK_OPTIONS, "--epochs", 1, "--out", data / "images").err
    assert cli("check", data, "--out", data / "images").status == 0
    assert cli("convert", data, "--to", "voc", "--out", data / "voc").status == 0
    assert cli("predict", trained.model, data, "--save", "yolo", "--out", data / "guesses").status == 0
    done = cli("train", "--resume", data / "images")
    assert (done.status, done.err.count("frcnn wrote this set")) == (0, 2)


def test_the_users_own_files_are_never_hidden(cli, trained, tmp_path):
    folder = tmp_path / "cwd"
    yolo_pair(folder, "runs/monday/a.jpg")
    yolo_pair(folder, "b.jpg")
    assert cli("predict", trained.model, "b.jpg").status == 0
    assert count(folder) == {"all": 2}
    yolo_pair(folder, "runs/predict/b.jpg")  # in place of the drawn one
    assert count(folder) == {"all": 3}
    write(folder / "runs/.frcnn", "")  # as 0.3.0 left it
    assert count(folder) == {"all": 2}


def test_a_converted_set_is_read_from_its_zip(half_labelled, tmp_path):
    frcnn.convert(half_labelled, to="coco", out=tmp_path / "out/copy")
    assert count(shutil.make_archive(tmp_path / "copy", "zip", tmp_path / "out")) == {"all": 7}


def test_many_problems_of_one_kind_are_one_line_and_the_worst_comes_first(cli, tmp_path):
    for number in range(12):
        yolo_pair(tmp_path / "set", f"{number}.jpg", row=ROW * 2 + "0 0.9 0.5 0.4 0.2")
    write(tmp_path / "set/classes.txt", "cat")
    write(tmp_path / "set/9.jpg", "no image")
    lines = cli("check", tmp_path / "set").out.partition("23 problems\n")[2].splitlines()
    assert len(lines) == 3
    assert "9.jpg: not an image" in lines[0]
    assert (lines[1].startswith("  11 boxes or shapes"), "0.txt: box 2" in lines[1]) == (True, True)
    assert len(cli("check", tmp_path / "set", "--json").json()["problems"]) == 23


def test_a_loss_that_explodes_is_an_error(cli, few):
    done = cli("train", few, *QUICK_OPTIONS, "--epochs", 3, "--lr", 1)
    assert (done.status, "training diverged" in done.err.splitlines()[-1]) == (1, True)
