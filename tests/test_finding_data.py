"""Datasets laid out as their owners have them."""

import os
import shutil

import pytest
from helpers import (
    BOX,
    QUICK_OPTIONS,
    ROW,
    coco_json,
    contents,
    reported,
    voc_xml,
    write,
    write_image,
    yolo_pair,
)

from frcnn import FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.splitting import hold_out

CAT = [("cat", *BOX)]
BOTH = {"train": {"a.jpg": CAT}, "val": {"b.jpg": CAT}}
CAT_XML = voc_xml([("cat", 11, 11, 30, 30)])


def cat_coco(*names):
    return coco_json({name: [(1, 10, 10, 20, 20)] for name in names}, {1: "cat"})


@pytest.fixture
def root(tmp_path):
    """A YOLO set with `train` and `valid` folders."""
    root = tmp_path / "set"
    yolo_pair(root, "train/images/a.jpg")
    yolo_pair(root, "valid/images/b.jpg")
    write(root / "data.yaml", "train: train/images\nval: valid/images\nnames: [cat]\n")
    return root


@pytest.fixture
def devkit(tmp_path):
    years = {2007: {"train": "a", "val": "b", "trainval": "ab", "test": "c"}, 2012: {"trainval": "d"}}
    for year, lists in years.items():
        folder = tmp_path / f"VOCdevkit/VOC{year}"
        for name, stems in lists.items():
            write(folder / f"ImageSets/Main/{name}.txt", "\n".join(stems))
            for stem in stems:
                write_image(folder / f"JPEGImages/{stem}.jpg")
                write_image(folder / f"SegmentationClass/{stem}.png")
                write(folder / f"Annotations/{stem}.xml", CAT_XML)
    write(tmp_path / "VOCdevkit/VOC2007/ImageSets/Main/cat_val.txt", "a -1")
    write(tmp_path / "VOCdevkit/VOC2007/ImageSets/Segmentation/val.txt", "a")
    return tmp_path / "VOCdevkit"


def members(data, val=None):
    return {
        split: "".join(n[0] for n in images) for split, images in contents(load_dataset(data, val)).items()
    }


def test_a_folder_its_yaml_its_parent_and_its_zip_are_the_same_set(root):
    archive = shutil.make_archive(root.parent / "export", "zip", root.parent, "set")
    for data in (root, root / "data.yaml", root.parent, archive, f"{root}/"):
        dataset = load_dataset(data)
        assert (dataset.format, contents(dataset), dataset.problems) == ("yolo", BOTH, [])


def test_messages_name_the_file_inside_a_zip(root, tmp_path):
    write(root / "train/labels/a.txt", "7 0.5 0.5 0.1 0.1")
    with pytest.raises(FrcnnError, match=r"x\.zip/train/labels/a\.txt: line 1"):
        load_dataset(shutil.make_archive(tmp_path / "x", "zip", root))
    with pytest.raises(FrcnnError, match=r"bad\.zip: cannot unpack"):
        load_dataset(write(tmp_path / "bad.zip", "no"))


@pytest.mark.parametrize("part", ["valid", "valid/images"])
def test_one_split_of_a_yolo_set_keeps_its_class_names(root, part):
    assert contents(load_dataset(root / part)) == {"all": {"b.jpg": CAT}}


def test_a_vocdevkit_is_read_whole(devkit):
    assert members(devkit) == {"train": "ad", "val": "b", "test": "c"}
    assert load_dataset(devkit).problems == []


def test_the_names_of_voc_sets(devkit, monkeypatch):
    assert members(devkit / "voc_2007_trainval+voc_2012_trainval") == {"train": "abd"}
    for place in (devkit, devkit.parent):
        monkeypatch.chdir(place)
        assert members("voc_2007_test") == {"test": "c"}
        assert members("voc_2007_trainval+voc_2012_trainval", "voc_2007_test") == {"train": "abd", "val": "c"}
    assert load_dataset("voc_2007_test").problems == []
    with pytest.raises(FrcnnError, match=r"VOC2012/ImageSets/Main/test\.txt"):
        load_dataset("voc_2012_test")


def test_sets_join_by_class_name(root, tmp_path):
    write_image(tmp_path / "c++/c.jpg")
    write(
        tmp_path / "c++/x.json",
        coco_json({"c.jpg": [(1, 0, 0, 5, 5), (2, 10, 10, 20, 20)]}, {1: "dog", 2: "cat"}),
    )
    for data in (f"{root}+{tmp_path}/c++", f"{tmp_path}/c+++{root}"):
        assert contents(load_dataset(data)) == {
            **BOTH,
            "train": {"a.jpg": CAT, "c.jpg": [("dog", 0, 0, 5, 5), *CAT]},
        }
    assert members(root, tmp_path / "c++") == {"train": "a", "val": "c"}
    assert members(tmp_path / "c++", root) == {"train": "c", "val": "b"}
    assert members(f"{root}+{root}") == {"train": "a", "val": "b"}


def test_train_takes_a_separate_validation_set(cli, shapes):
    run = cli("train", shapes / "val", "--val", shapes / "test", "--epochs", 1, *QUICK_OPTIONS, "--json")
    assert (run.json()["val"]["images"], "12 train, 12 val" in run.err) == (12, True)


@pytest.mark.parametrize(
    "text",
    [
        "train: [train/images]\nvalid: valid/images\nnames: {0: cat}",
        "train: train.txt\nvalidation: [valid/images/b.jpg]\ntest:\nnc: 1\nnames:\n  - cat",
        "train: train\nval: valid/\ntest: null\nnames: [cat]",
        "train: ../train/images\nval: ../valid/images\nnames: [cat]",
        "path: .\ntrain: train\\images\nval: ./valid/images\nnames: [cat]",
        "path: ../set/train\ntrain: images\nval: ../valid/images\nnames: [cat]",
    ],
)
def test_ways_to_write_a_data_yaml(root, text, monkeypatch, tmp_path):
    write(root / "train.txt", "./train/images/a.jpg\r\n\r\n")
    write(root / "data.yaml", text)
    yolo_pair(tmp_path, "elsewhere/train/images/decoy.jpg")
    monkeypatch.chdir(tmp_path / "elsewhere")
    dataset = load_dataset(root)
    assert (contents(dataset), dataset.problems) == (BOTH, [])


def test_nc_alone_names_classes_by_number(root):
    write(root / "data.yaml", "train: train\nnc: 3")
    assert load_dataset(root).classes == ["0", "1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        "path: C:/Users/me/data\ntrain: train/images\nval: valid/images",
        "train: /content/x/train/images\nval: /content/x/valid/images",
        "train: D:\\x\\train\\images\nval: 'D:\\x\\valid\\images'",
        "path: ../datasets/set\ntrain: list.txt\nval: valid/images",
    ],
)
def test_paths_of_another_computer_are_found_by_their_ends(root, text):
    write(root / "list.txt", "C:\\old\\train\\images\\a.jpg")
    write(root / "data.yaml", text + "\nnames: [cat]")
    dataset = load_dataset(root)
    assert contents(dataset) == BOTH
    assert f"{root}/valid/images is used" in reported(dataset)


def test_a_path_that_fits_no_place_or_two_is_an_error(root):
    write(root / "data.yaml", "train: /old/first/images\nnames: [cat]")
    with pytest.raises(FrcnnError, match=f"tried .*{root}/first/images, {root}/images"):
        load_dataset(root)
    for folder in ("first/images", "images"):
        yolo_pair(root, f"{folder}/x.jpg")
    with pytest.raises(FrcnnError, match="could mean"):
        load_dataset(root)


def test_an_unlabelled_test_split_is_read_but_not_scored(root):
    write_image(root / "new_test/c.jpg")
    write(root / "data.yaml", "train: train\ntest: new_test\nnames: [cat]")
    for _ in ("with the yaml", "without"):
        dataset = load_dataset(root)
        assert contents(dataset)["test"] == {"c.jpg": []}
        with pytest.raises(FrcnnError, match="test split has no labels"):
            dataset.split_to_score("test")
        (root / "data.yaml").unlink(missing_ok=True)


def test_labels_are_found_beside_a_link(root, tmp_path):
    (tmp_path / "disk").mkdir()
    (root / "train/images").rename(tmp_path / "disk/images")
    write(tmp_path / "disk/labels/a.txt", "0 0.9 0.9 0.1 0.1")
    (root / "train/images").symlink_to(tmp_path / "disk/images")
    (root / "train/loop").symlink_to(root)
    assert contents(load_dataset(root)) == BOTH


@pytest.mark.parametrize(
    "folder", ["images", "annotations", "annots", "Annotations", "labels", "my xml files"]
)
@pytest.mark.parametrize(("suffix", "text"), [(".xml", CAT_XML), (".TXT", ROW)])
def test_labels_pair_with_images_by_stem(tmp_path, folder, suffix, text):
    for stem in ("a.rf.1", "a.rf.2", "b.jpg"):
        yolo_pair(tmp_path, f"images/{stem}.jpg", f"{folder}/{stem}{suffix}", text)
    write(tmp_path / "classes.txt", "cat")
    dataset = load_dataset(tmp_path)
    assert contents(dataset) == {"all": {"a.rf.1.jpg": CAT, "a.rf.2.jpg": CAT, "b.jpg.jpg": CAT}}
    assert dataset.problems == []


@pytest.mark.parametrize("pattern", ["{}/images/1.jpg", "images/{}/1.jpg", "images/{}2017/1.jpg"])
def test_the_same_stem_in_two_splits_is_not_mixed_up(tmp_path, pattern):
    for label, split in enumerate(("train", "val")):
        yolo_pair(tmp_path, pattern.format(split), row=f"{label}{ROW[1:]}")
    assert contents(load_dataset(tmp_path)) == {
        "train": {"1.jpg": [("0", *BOX)]},
        "val": {"1.jpg": [("1", *BOX)]},
    }


def test_a_label_never_goes_to_an_image_of_another_split(root):
    write_image(root / "train/images/c.jpg")
    write(root / "valid/labels/c.txt", ROW)
    dataset = load_dataset(root)
    assert contents(dataset)["train"]["c.jpg"] == []
    assert "c.txt: c was not found" in reported(dataset)


def test_two_images_for_one_label_are_left_out(root):
    for suffix in ("jpg", "png"):
        yolo_pair(root, f"train/images/c.{suffix}")
    dataset = load_dataset(root)
    assert contents(dataset) == BOTH
    assert f"c could mean {root}/train/images/c.jpg or {root}/train/images/c.png" in reported(dataset)


def test_images_labelled_in_another_format_are_not_background(tmp_path):
    for stem, suffix, text in (
        ("a", "xml", CAT_XML),
        ("b", "xml", CAT_XML),
        ("b", "txt", ""),
        ("c", "txt", ROW),
    ):
        yolo_pair(tmp_path, f"{stem}.jpg", f"{stem}.{suffix}", text)
    write(tmp_path / "classes.txt", "cat")
    assert contents(load_dataset(tmp_path)) == {"all": {"a.jpg": CAT, "b.jpg": CAT, "c.jpg": CAT}}


@pytest.mark.parametrize("class_list", ["labels/classes.txt", "obj.names", "images/_darknet.labels"])
def test_clutter_is_not_taken_for_data(tmp_path, class_list):
    yolo_pair(tmp_path, "images/a.jpg")
    write(tmp_path / class_list, "cat\r\ndog\r\n\r\n")
    for name in ("images/.DS_Store", "images/._a.jpg", "labels.cache", "labels/README.txt", "__MACOSX/a.txt"):
        write(tmp_path / name, b"\x00\xff")
    yolo_pair(tmp_path, "images/.ipynb_checkpoints/a-checkpoint.jpg")
    write(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})  # Label Studio's
    write(tmp_path / "hyp.yaml", "lr0: 0.01")
    dataset = load_dataset(tmp_path)
    assert (contents(dataset), dataset.classes, dataset.problems) == (
        {"all": {"a.jpg": CAT}},
        ["cat", "dog"],
        [],
    )


def test_unlabelled_pictures_elsewhere_are_not_background(tmp_path):
    yolo_pair(tmp_path, "images/a.jpg")
    write_image(tmp_path / "images/empty/b.jpg")
    write_image(tmp_path / "masks/a.png")
    assert members(tmp_path) == {"all": "ab"}
    assert "masks: 1 image without labels" in reported(load_dataset(tmp_path))


def test_darknet_lists(tmp_path):
    for stem in "abc":
        yolo_pair(tmp_path, f"obj/{stem}.jpg")
    write(tmp_path / "obj.names", "cat")
    write(
        tmp_path / "obj.data",
        "classes = 1\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names",
    )
    write(tmp_path / "train.txt", "data/obj/a.jpg\ndata/obj/gone.jpg")
    write(tmp_path / "test.txt", "C:\\darknet\\data\\obj\\b.jpg")
    for data in (tmp_path, tmp_path / "obj.data"):
        dataset = load_dataset(data)
        assert contents(dataset) == BOTH
        assert "gone.jpg was not found" in reported(dataset)
        assert "1 image in no split, such as c.jpg" in reported(dataset)


def test_of_cocos_files_the_detection_ones_are_picked(tmp_path):
    for split, folder, name in (("train", "first", "a.jpg"), ("val", "second", "b.jpg")):
        write_image(tmp_path / folder / name)
        write(tmp_path / f"annotations/instances_{split}2017.json", cat_coco(name))
        captions = {"images": cat_coco(name)["images"], "annotations": [{"image_id": 0, "caption": "a cat"}]}
        write(tmp_path / f"annotations/captions_{split}2017.json", captions)
        people = coco_json({name: [(1, 0, 0, 5, 5)]}, {1: "person"})
        people["categories"][0]["keypoints"] = ["nose"]
        write(tmp_path / f"annotations/a_keypoints_{split}2017.json", people)
    dataset = load_dataset(tmp_path)
    assert (dataset.format, contents(dataset), dataset.problems) == ("coco", BOTH, [])
    assert contents(load_dataset(tmp_path / "annotations/instances_val2017.json")) == {"val": {"b.jpg": CAT}}


def test_coco_images_are_found_by_file_name(tmp_path):
    images = [write_image(tmp_path / name) for name in ("pics/x/1.jpg", "pics/y/1.jpg", "pics/y/1.png")]
    write(tmp_path / "labels.json", cat_coco("C:\\old\\x\\1.jpg", "y/1.jpg", "y/1.png", "gone.jpg"))
    dataset = load_dataset(tmp_path)
    assert [sample.image for sample in dataset.splits["all"]] == list(map(str, images))
    assert reported(dataset) == "labels.json: gone.jpg was not found among the images; left out"


def test_a_broken_json_of_one_split_is_not_passed_over(tmp_path):
    for split in ("train", "valid"):
        write_image(tmp_path / split / "a.jpg")
    write(tmp_path / "valid/_annotations.coco.json", cat_coco("a.jpg"))
    write(tmp_path / "train/_annotations.coco.json", '{"images": [')
    with pytest.raises(FrcnnError, match=r"train/_annotations\.coco\.json: not valid JSON"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_a_made_split_keeps_rare_classes_in_training_and_twins_together(tmp_path, seed):
    for number in range(20):
        yolo_pair(tmp_path, f"images/{number}.jpg", row=f"{number if number < 10 else 0}{ROW[1:]}")
        yolo_pair(tmp_path, f"images/{number}-copy.jpg", row=ROW)
        shutil.copy(tmp_path / f"images/{number}.jpg", tmp_path / f"images/{number}-copy.jpg")
    samples = load_dataset(tmp_path).splits["all"]
    training, validation = hold_out(samples, seed)
    assert 4 <= len(validation) == 40 - len(training) <= 10
    assert {int(sample.labels[0]) for sample in training} == set(range(10))
    assert len({sample.image.replace("-copy", "") for sample in validation}) == len(validation) / 2
    assert validation == hold_out(samples, seed)[1]


def test_a_download_key_and_yaml_tags_are_never_run(root, tmp_path):
    mark = tmp_path / "ran"
    extra = f"download: touch {mark}\nx: !!python/object/apply:os.mkdir ['{mark}']\n"
    write(root / "data.yaml", (root / "data.yaml").read_text() + extra)
    assert contents(load_dataset(root)) == BOTH
    assert not mark.exists()


def test_an_edit_is_seen_at_once(root):
    assert contents(load_dataset(root)) == BOTH
    label = root / "train/labels/a.txt"
    times = label.stat()
    os.utime(write(label, "0 0.3 0.4 0.2 0.4\n"), ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(load_dataset(root))["train"] == {"a.jpg": [("cat", 20, 10, 40, 30)]}


def test_a_read_only_set_with_any_letters_in_its_path_trains_and_stays_as_it_was(cli, tmp_path):
    root = tmp_path / "我的 données [1]"
    for stem in ("é 1", "猫", "c"):
        yolo_pair(root, f"images/{stem}.jpg")
    for path in (root, *root.rglob("*")):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    assert cli("train", root, "--epochs", 1, *QUICK_OPTIONS).status == 0
    assert before == {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}


def test_frcnns_own_pictures_in_a_dataset_are_not_taken_for_data(cli, trained, tmp_path):
    yolo_pair(tmp_path / "cwd", "a.jpg")
    assert cli("predict", trained.model, ".").status == cli("check", ".", "--out", "val").status == 0
    assert cli("check", ".", "--json").json()["splits"] == {"all": {"images": 1, "boxes": 1}}
