"""Label files as tools write them and as people save them again."""

import json
import shutil

import pytest
from helpers import BOX, ROW, coco_json, contents, reported, voc_xml, write, write_image

from frcnn import FrcnnError
from frcnn.datasets.dataset import Kind
from frcnn.datasets.discovery import load_dataset

CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,café,10,10,30,30\n"
YAML = "train: .\nnc: 1\nnames: [café]\n"
XML = voc_xml([("café", 11, 11, 30, 30)])
COCO = json.dumps(coco_json({"a.jpg": [(1, 10, 10, 20, 20)]}, {1: "café"}), indent=1, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    """Reads a set of one 100x50 image, `a.jpg`, with the given label file."""

    def read(name, content):
        write_image(tmp_path / "a.jpg")
        write(tmp_path / "classes.txt", "café\ndog")
        if name == "data.yaml":
            write(tmp_path / "a.txt", ROW)
        write(tmp_path / name, content)
        return load_dataset(tmp_path)

    return read


def boxes(dataset):
    (split,) = contents(dataset).values()
    return split["a.jpg"]


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda text: text, id="clean"),
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(lambda text: text.replace("\n", "\r"), id="CR"),
        pytest.param(lambda text: text.encode("utf-8-sig"), id="BOM"),
        pytest.param(lambda text: text.rstrip(), id="no final newline"),
        pytest.param(lambda text: text.replace("\n", "  \n\n"), id="blank lines and trailing spaces"),
        pytest.param(lambda text: text.replace("é", "e\u0301"), id="decomposed accent"),
    ],
)
@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", ROW), ("data.yaml", YAML), ("a.xml", XML), ("x.json", COCO), ("x.csv", CSV)]
)
def test_a_file_saved_again_reads_the_same(read, name, text, resave):
    dataset = read(name, resave(text))
    assert (boxes(dataset), dataset.problems) == ([("café", *BOX)], [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "0\t0.2\t0.4\t0.2\t0.4"),
        ("a.txt", "  0.0  .2  0.4 2e-1  0.40 "),
        ("a.txt", "0 0,2 0,4 0,2 0,4"),
        ("a.txt", "0;0,2;0,4;0,2;0,4"),
        ("a.txt", "0, 0.2, 0.4,0.2,0.4"),
        ("data.yaml", "Train : .\nNAMES:\n  '0': \"café\" # one\n"),
        ("data.yaml", YAML.encode("utf-16")),
        ("a.xml", XML.replace(">11<", "> 11,0 <").replace("café", "\n café\n")),
        ("a.xml", f'<?xml version="1.0" encoding="windows-1252"?>{XML}'.encode("cp1252")),
        ("x.json", COCO.encode("utf-16")),
        ("x.json", COCO.replace('"image_id": 0', '"image_id": "0"').replace("20,", '"20",')),
        ("x.csv", CSV.replace(",", ";").replace(";10", ";10,0")),
        ("x.csv", "sep=\t\n" + CSV.replace(",", "\t")),
        ("x.csv", "My labels,,\n\n" + CSV.replace(",", " , ").replace("xmin", "X Min") + ",,,\n"),
        ("x.csv", ',Class,xmin,xmax,ymin,ymax,FileName\n0,"café",10,30,10,30,images\\A.JPG'),
    ],
)
def test_a_file_typed_another_way_reads_the_same(read, name, content):
    assert boxes(read(name, content)) == [("café", *BOX)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", ROW + "0 20 20 20 20", "line 2: 20 looks like pixels"),
        ("a.txt", "2 0.2 0.4 0.2 0.4", "line 1: class 2 is beyond the 2 names; classes count from 0"),
        ("a.txt", "0.2 0.4 0.2 0.4 0", "line 1: .*starts with its class"),
        ("a.txt", "0 0.2 0.4 0.2 0.4 45", "line 1: 5 numbers .*no score"),
        ("a.txt", "dog 0.2 0.4 0.2 0.4", "line 1: .*not a row of numbers"),
        ("a.txt", ROW.encode("utf-16"), "the text is not UTF-8"),
        ("data.yaml", YAML.encode("cp1252"), "not valid YAML: .*UTF-8"),
        ("data.yaml", 'train: "C:\\Users\\me"\nnames: [a]', "not valid YAML: line 1: .*single quotes"),
        ("data.yaml", "train: .\nnames:\n\t- a", "not valid YAML: line 3"),
        ("data.yaml", "train: .\nnc: 2\nnames: [a]", "nc is 2, but there are 1 names"),
        ("data.yaml", "train: .\nnames: {1: a}", "names must be numbered from 0"),
        ("a.xml", XML[:-20], "not valid XML"),
        ("a.xml", XML.encode("cp1252"), "not valid XML, or not in the encoding"),
        ("a.xml", XML.replace("<ymax>30</ymax>", ""), "object 1: ymax is missing"),
        ("a.xml", XML.replace("<name>café</name>", ""), "object 1: it has no <name>"),
        ("x.json", COCO.encode("cp1252"), "the text is not UTF-8"),
        ("x.json", COCO.replace('"category_id": 1', '"category_id": 5'), ".*refers to category 5"),
        ("x.json", COCO.replace("file_name", "file"), "an entry has no 'file_name'"),
        ("x.csv", CSV.encode("cp1252"), "the text is not UTF-8"),
        ("x.csv", CSV.replace(",30,30", ',"1,030",30'), "line 2: xmax is '1,030'.*decimals or thousands"),
        ("x.csv", CSV.replace(",", ";").replace(";30;", ";1.030;"), "the point in 1.030 may mark"),
        ("x.json", COCO.replace('"café"', "null"), "a class is called None"),
        ("x.csv", CSV.replace(",10,", ",10,5,"), "line 2: 9 cells for 8 columns"),
        ("x.csv", CSV.replace("ymax", "yend"), "line 1: .*column 'ymax'"),
    ],
)
def test_a_bad_or_ambiguous_file_is_named_with_the_cause(read, name, content, message):
    with pytest.raises(FrcnnError, match=f"{name}: {message}"):
        read(name, content)


def test_voc_counts_from_one_and_includes_both_ends(read):
    dataset = read("a.xml", voc_xml([("x", 1, 0, 100, 50), ("x", 7, 7, 7, 7), ("x", 2.5, 3.25, 10.5, 20)]))
    assert boxes(dataset) == [("x", 0, 0, 100, 50), ("x", 6, 6, 7, 7), ("x", 1.5, 2.25, 10.5, 20)]
    assert dataset.problems == []


def test_voc_difficult_flags_and_parts(read):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax>"
    part = f"<part><name>hand</name><bndbox>{corners}</bndbox></part>"
    extras = ["", "<difficult/>", "<difficult>1</difficult>", part]
    dataset = read("a.xml", voc_xml([("x", 11, 11, 30 + i, 30, extra) for i, extra in enumerate(extras)]))
    assert boxes(dataset) == [("x", 10, 10, 30 + i, 30) for i in range(4)]
    assert dataset.splits["all"][0].kinds.tolist() == [0, 0, Kind.DIFFICULT, 0]


@pytest.mark.parametrize("size", [(0, 0), (200, 100)])
def test_the_stem_and_the_image_decide_over_what_the_xml_says(read, size):
    dataset = read("a.xml", voc_xml([("x", 11, 11, 30, 30)], size, filename="wrong.png"))
    assert boxes(dataset) == [("x", *BOX)]
    assert reported(dataset).startswith("a.xml: says {}x{}, but".format(*size))


def test_coco_classes_are_matched_by_name_across_splits(tmp_path):
    train = coco_json(
        {"a.jpg": [(7, 0, 0, 5, 5), (3, 0, 0, 9, 9, {"iscrowd": 1})]}, {0: "pets", 3: "cat", 7: "dog"}
    )
    for category in train["categories"][1:]:
        category["supercategory"] = "pets"
    for split, content in {
        "train": train,
        "valid": coco_json({"a.jpg": [(0, 0, 0, 5, 5)]}, {0: "dog"}),
    }.items():
        write_image(tmp_path / split / "a.jpg")
        write(tmp_path / split / "_annotations.coco.json", content)
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert [split[0].labels.tolist() for split in dataset.splits.values()] == [[1, 0], [1]]
    assert dataset.splits["train"][0].kinds.tolist() == [Kind.PLAIN, Kind.CROWD]


def test_coco_annotations_without_a_box_or_an_image_are_dropped(read):
    content = json.loads(COCO)
    content["annotations"] += [
        content["annotations"][0] | change for change in ({"bbox": []}, {"image_id": 7})
    ]
    dataset = read("x.json", content)
    assert (boxes(dataset), reported(dataset).count("; dropped")) == ([("café", *BOX)], 2)


def test_yolo_polygons_become_boxes_row_by_row(read):
    assert boxes(read("a.txt", "1 0.1 0.2 0.5 0.4 0.3 0.8\n" + ROW)) == [
        ("dog", 10, 10, 50, 40),
        ("café", *BOX),
    ]


def test_yolo_keypoints_are_not_taken_for_a_polygon(read, tmp_path):
    write(tmp_path / "data.yaml", YAML + "kpt_shape: [2, 3]")
    assert boxes(read("a.txt", ROW.strip() + " 0.1 0.1 2 0.9 0.9 1")) == [("café", *BOX)]


@pytest.mark.parametrize(
    ("row", "box", "message"),
    [
        ("70,40,50,20", (50, 20, 70, 40), "has its corners reversed; put in order"),
        ("-5,20,70,60", (0, 20, 70, 50), "reaches outside the image; clipped"),
        ("-0.5,20,101,40", (0, 20, 100, 40), None),
        ("50,20,50,40", None, "has no area; dropped"),
        ("100,20,150,40", None, "lies outside the image; dropped"),
        ("10,10,30,30", None, "is there twice; one is dropped"),
        ("nan,10,inf,30", None, "has a coordinate that is not a number; dropped"),
    ],
)
def test_faulty_boxes_are_mended_or_dropped(read, row, box, message):
    dataset = read("x.csv", f"{CSV}a.jpg,100,50,café,{row}")
    assert boxes(dataset) == [("café", *kept) for kept in (BOX, box) if kept]
    assert reported(dataset) == (f"x.csv: box 2 (café) of a.jpg {message}" if message else "")


@pytest.mark.parametrize(("suffix", "text"), [(".txt", ROW), (".xml", XML)])
def test_empty_and_missing_label_files_are_background(read, tmp_path, suffix, text):
    write(write_image(tmp_path / "empty.jpg").with_suffix(suffix), "")
    write_image(tmp_path / "missing.jpg")
    dataset = read(f"a{suffix}", text)
    assert contents(dataset)["all"] == {"a.jpg": [("café", *BOX)], "empty.jpg": [], "missing.jpg": []}
    assert reported(dataset) == "missing.jpg: has no labels; taken as background"


@pytest.mark.parametrize(
    ("name", "message"), [("notes.md", "no labels were found"), ("a.txt", "no usable box")]
)
def test_no_labels_at_all_is_an_error(read, name, message):
    with pytest.raises(FrcnnError, match=message):
        read(name, "")


def test_class_names_stay_as_written(read):
    dataset = read("data.yaml", "train: .\nnames: [Big Cat, 猫, yes, no, 1, 01, 1.50, null]")
    assert dataset.classes == ["Big Cat", "猫", "yes", "no", "1", "01", "1.50", "null"]


def test_names_that_differ_by_case_or_spaces_are_reported(read):
    dataset = read(
        "a.xml", voc_xml([(n, 1, 1, 9, 9 + i) for i, n in enumerate(["Cat", "cat", "dog", "dog "])])
    )
    assert dataset.classes == ["Cat", "cat", "dog"]
    assert "'Cat', 'cat' differ only by case or spaces; kept" in reported(dataset)
    assert "'dog', 'dog ' differ only by case or spaces; merged" in reported(dataset)


def test_cvat_shapes_and_subsets(read):
    dataset = read(
        "annotations.xml",
        """<annotations><meta><task><labels><label><name>z</name></label></labels></task></meta>
        <image name="pics/a.jpg" subset="Validation" width="100" height="50">
          <box label="a" xtl="10" ytl="10" xbr="30" ybr="30">
            <attribute name="difficult">true</attribute>
          </box>
          <box label="a" xtl="10" ytl="20" xbr="50" ybr="30" rotation="90"/>
          <polygon label="a" points="1,2;9,4;5,8"/><ellipse label="a" cx="50" cy="25" rx="10" ry="5"/>
          <mask label="a" left="3" top="4" width="5" height="6" rle="0, 30"/><points label="a" points="1,1"/>
        </image></annotations>""",
    )
    expected = [BOX, (25, 5, 35, 45), (1, 2, 9, 8), (40, 20, 60, 30), (3, 4, 8, 10)]
    assert (dataset.format, dataset.classes, boxes(dataset)) == (
        "cvat",
        ["z", "a"],
        [("a", *b) for b in expected],
    )
    assert dataset.splits["val"][0].kinds.tolist() == [Kind.DIFFICULT, 0, 0, 0, 0]
    assert "(points); dropped" in reported(dataset)


def test_cvat_video_tracks(tmp_path):
    for frame in range(2):
        write_image(tmp_path / f"images/frame_00000{frame}.PNG")
    shapes = "".join(
        f'<box frame="{i}" outside="{i}" xtl="10" ytl="10" xbr="30" ybr="30"/>' for i in range(2)
    )
    write(tmp_path / "annotations.xml", f'<annotations><track label="a">{shapes}</track></annotations>')
    assert contents(load_dataset(tmp_path))["all"] == {
        "frame_000000.PNG": [("a", *BOX)],
        "frame_000001.PNG": [],
    }


def test_labelme_shapes(read):
    shapes = {
        "rectangle": [[30, 30], [10, 10]],
        "polygon": [[1, 2], [9, 4], [5, 8]],
        "circle": [[50, 25], [53, 29]],
        "line": [[1, 1], [5, 5]],
    }
    dataset = read(
        "a.json", {"shapes": [{"label": "a", "shape_type": k, "points": v} for k, v in shapes.items()]}
    )
    assert (dataset.format, boxes(dataset)) == (
        "labelme",
        [("a", *BOX), ("a", 1, 2, 9, 8), ("a", 45, 20, 55, 30)],
    )
    assert reported(dataset) == "a.json: shapes without a box in a (line); dropped"


def test_csv_files_name_the_splits(tmp_path):
    for split, stem in (("train", "a"), ("test", "b")):
        write_image(tmp_path / f"images/{stem}.jpg")
        write(tmp_path / f"data/{split}_labels.csv", CSV.replace("a.jpg", f"{stem}.jpg"))
    shutil.copy(tmp_path / "data/train_labels.csv", tmp_path / "images")
    assert contents(load_dataset(tmp_path / "images/train_labels.csv")) == {
        "train": {"a.jpg": [("café", *BOX)]}
    }
    assert contents(load_dataset(tmp_path)) == {
        "train": {"a.jpg": [("café", *BOX)]},
        "test": {"b.jpg": [("café", *BOX)]},
    }
