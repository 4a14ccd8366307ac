"""Files as labelling tools and converters really write them. Each holds a cat at BOX, on 100x50 pixels."""

import json
import zipfile

import numpy as np
import pytest
from helpers import BOX, ROW, coco_json, contents, reported, voc_xml, write, write_image, yolo_pair
from PIL import Image
from pycocotools import mask

from frcnn import FrcnnError
from frcnn.datasets.discovery import load_dataset

CAT = [("cat", *BOX)]
NAMELESS = [("object", *BOX)]
CORNERS = [[10, 10], [30, 10], [30, 30], [10, 30]]
REGION = {"x": 10, "y": 20, "width": 20, "height": 40, "rotation": 0}
SIZE = {"original_width": 100, "original_height": 50}


def coco(**annotation):
    content = coco_json({"a.jpg": []}, {1: "cat"})
    return content | {"annotations": [{"id": 1, "image_id": 0, "category_id": 1} | annotation]}


def voc(shape):
    return f"<annotation><object><name>cat</name>{shape}</object></annotation>"


def task(*results, image="/data/upload/3/1f3c9a7e-a.jpg", **more):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": list(results)}]} | more


def result(kind="rectanglelabels", name="cat", **value):
    return {"type": kind, **SIZE, "value": (value or REGION) | ({kind: [name]} if "labels" in kind else {})}


def via(shape, attributes):
    return {
        "filename": "a.jpg",
        "size": 1,
        "regions": [{"shape_attributes": shape, "region_attributes": attributes}],
    }


def shape(label, points, group=None):
    return {"label": label, "points": points, "group_id": group, "shape_type": "polygon"}


def encoded_mask():
    pixels = np.zeros((50, 100), np.uint8, order="F")
    pixels[10:30, 10:30] = 1
    return {"size": [50, 100], "counts": mask.encode(pixels)["counts"].decode()}


RECT = {"name": "rect", "x": 10, "y": 10, "width": 20, "height": 20}
CREATEML = [{"label": "cat", "coordinates": {"x": 20, "y": 20, "width": 20, "height": 20}}]
TURNED = "<bndbox><xmin>1</xmin><ymin>16</ymin><xmax>40</xmax><ymax>25</ymax></bndbox>"
UPRIGHT = [("cat", 15, 0, 25, 40)]
FILES = {
    "coco polygons": ("x.json", coco(segmentation=[[10, 10, 20, 10, 20, 15], [25, 25, 30, 30, 25, 30]]), CAT),
    "coco mask": ("x.json", coco(bbox=[], segmentation=encoded_mask()), CAT),
    "coco fractions": ("x.json", coco(bbox=[0.1, 0.2, 0.2, 0.4], area=0.08), CAT),
    "coco corners": ("x.json", coco(bbox=BOX, area=400), CAT),
    "coco turned": ("x.json", coco(bbox=[0, 15, 40, 10], attributes={"rotation": 90.0}), UPRIGHT),
    "voc turned": (
        "a.xml",
        voc(
            TURNED + "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
        ),
        UPRIGHT,
    ),
    "voc fractions": ("a.xml", voc_xml([("cat", 0.1, 0.2, 0.3, 0.6)]), CAT),
    "roLabelImg": (
        "a.xml",
        voc("<robndbox><cx>20</cx><cy>20</cy><w>40</w><h>10</h><angle>1.570796</angle></robndbox>"),
        UPRIGHT,
    ),
    "LabelMe's XML": (
        "a.xml",
        voc(
            "<polygon><pt><x>0</x><y>15</y></pt><pt><x>40</x><y>25</y></pt></polygon>"
            "<attributes>a=b, rotation=90.0</attributes>"
        ),
        UPRIGHT,
    ),
    "gb2312": (
        "a.xml",
        ('<?xml version="1.0" encoding="GB2312"?>' + voc_xml([("裂纹", 11, 11, 30, 30)])).encode("gb2312"),
        [("裂纹", *BOX)],
    ),
    "labelme groups": (
        "a.json",
        {
            "shapes": [
                shape("cat", CORNERS[:2], 0),
                shape("cat", CORNERS[2:], 0),
                shape("__ignore__", CORNERS),
            ]
        },
        CAT,
    ),
    "yolo score": ("a.txt", ROW.strip() + " 0.93", CAT),
    "yolo score and id": ("a.txt", ROW.strip() + " 0.93 7", CAT),
    "yolo keypoints": ("a.txt", ROW.strip() + " 0.12 0.3 0.28 0.5", CAT),
    "yolo visibility": ("a.txt", ROW.strip() + " 0.12 0.3 2 0 0 0", CAT),
    "yolo oriented": ("a.txt", "0 0.1 0.2 0.3 0.2 0.3 0.6 0.1 0.6", CAT),
    "yolo hash": ("labels/1f3c9a7e-a.txt", ROW, CAT),
    "yolo other hash": ("labels/1f3c9a7e__a.txt", ROW, CAT),
    "yolo encoded": ("labels/photos%5Ca.txt", ROW, CAT),
    "label-studio": ("x.json", [task(result())], CAT),
    "label-studio url": ("x.json", [task(result(), image="https://host/b/a.jpg?key=1")], CAT),
    "label-studio turned": (
        "x.json",
        [
            task(
                result(x=25, y=0, width=40, height=20, rotation=90),
                image="/data/local-files/?d=my%20set/a.jpg",
            )
        ],
        UPRIGHT,
    ),
    "label-studio polygon": ("x.json", [task(result("polygonlabels", points=[[10, 20], [30, 60]]))], CAT),
    "label-studio ellipse": (
        "x.json",
        [task(result("ellipselabels", x=20, y=40, radiusX=10, radiusY=20))],
        CAT,
    ),
    "label-studio apart": (
        "x.json",
        [task(*(result(kind) | {"id": "r"} for kind in ("rectangle", "labels")))],
        CAT,
    ),
    "label-studio latest": (
        "x.json",
        [
            task(
                annotations=[
                    {"result": [result()], "updated_at": "2026-02"},
                    {"result": [result(name="dog")], "updated_at": "2026-01"},
                    {"result": [], "updated_at": "2026-03", "was_cancelled": True},
                ],
                predictions=[{"result": [result(name="bird")]}],
            )
        ],
        CAT,
    ),
    "label-studio min": (
        "x.json",
        [
            {
                "image": "a.jpg",
                "id": 1,
                "annotation_id": 4,
                "tag": [REGION | SIZE | {"rectanglelabels": ["cat"]}],
            }
        ],
        CAT,
    ),
    "createml": ("x.json", [{"image": "a.jpg", "annotations": CREATEML}], CAT),
    "createml renamed": ("a.json", [{"image": "old.jpg", "annotations": CREATEML}], CAT),
    "via": ("x.json", {"a.jpg1": via(RECT, {"animal": "cat"})}, CAT),
    "via project": (
        "x.json",
        {
            "_via_img_metadata": {
                "a": via({"name": "circle", "cx": 20, "cy": 20, "r": 10}, {"type": {"cat": True}})
            }
        },
        CAT,
    ),
    "via nameless": ("x.json", {"a.jpg1": via(RECT, {})}, NAMELESS),
    "via csv": (
        "x.csv",
        'filename,region_shape_attributes,region_attributes\na.jpg,"{}","{{""n"":""cat""}}"'.format(
            json.dumps(RECT).replace('"', '""')
        ),
        CAT,
    ),
    "hugging-face": (
        "metadata.jsonl",
        {"file_name": "a.jpg", "objects": {"bbox": [[10, 10, 20, 20]], "category": ["cat"]}},
        CAT,
    ),
    "csv ids": ("x.csv", "image_id,class_id,class_name,x_min,y_min,x_max,y_max\na,3,cat,10,10,30,30", CAT),
    "csv x1": ("x.csv", "path,x1,y1,x2,y2,name\na.jpg,10,10,30,30,cat", CAT),
    "csv x0": ("x.csv", "name,x0,y0,x1,y1,label\na.jpg,10,10,30,30,cat", CAT),
    "csv sizes": ("x.csv", "file,x,y,width,height,species\na.jpg,10,10,20,20,cat", CAT),
    "csv x1 and sizes": ("x.csv", "file,x1,y1,w,h,class\na.jpg,10,10,20,20,cat", CAT),
    "csv centres": ("x.csv", "file,class,x_center,y_center,w,h\na.jpg,cat,0.2,0.4,0.2,0.4", CAT),
    "csv makesense": (
        "x.csv",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,10,10,20,20,a.jpg,100,50",
        CAT,
    ),
    "csv open images": ("x.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.1,0.3,0.2,0.6", CAT),
    "csv list": ("x.csv", 'image_id,width,height,bbox\na,100,50,"[10.0, 10.0, 20.0, 20.0]"', NAMELESS),
    "csv headerless": ("x.csv", "images/a.jpg,10,10,30,30,cat", CAT),
    "tsv": ("x.tsv", "image\tleft\ttop\tright\tbottom\na.jpg\t10\t10\t30\t30", NAMELESS),
}


@pytest.fixture
def folder(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "classes.txt", "cat\ndog\n")
    return tmp_path


def boxes(data):
    return contents(load_dataset(data))["all"]["a.jpg"]


@pytest.mark.parametrize(("name", "content", "expected"), FILES.values(), ids=FILES)
def test_a_file_gives_its_box(folder, name, content, expected):
    write(folder / name, content)
    assert boxes(folder) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Car 0.00 0 -1.58 5 5 40 40 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59", "a.txt: .*KITTI"),
        ("a.txt", "imagesource:x\n1 2 9 2 9 8 1 8 plane 0", "a.txt: .*DOTA"),
        ("gt.txt", "1,1,10,10,20,20,1,1,1.0", "gt.txt: .*MOT"),
        ("a.jpg.json", {"objects": [{"classTitle": "cat"}]}, "a.jpg.json: .*Supervisely"),
        ("train.parquet", b"PAR1", "train.parquet: .*Parquet"),
        ("mine.json", {"a.jpg": [1, 2, 3, 4]}, "no labels were found in mine.json"),
        ("x.csv", "pic,kind,p,q,r,s\na.jpg,cat,1,2,3,4", "x.csv: its columns are not known"),
        ("x.json", {"a": via(RECT, {"animal": "cat", "pose": "sits"})}, "could be in 'animal' or 'pose'"),
        (
            "metadata.jsonl",
            '\n{"file_name": "a.jpg", "objects": {"bbox": [[1, 2]]}}',
            "line 2: .*not four numbers",
        ),
        ("x.json", [task(annotations=[], predictions=[{"result": [result()]}])], "hold no usable box"),
    ],
)
def test_a_file_that_is_not_read_is_named(folder, name, content, message):
    write(folder / name, content)
    with pytest.raises(FrcnnError, match=message):
        load_dataset(folder)


@pytest.mark.parametrize("layout", ["corner", "corners", "centre"])
@pytest.mark.parametrize("scale", [(100, 50), (1, 1)])
def test_the_boxes_show_their_layout(folder, layout, scale):
    rng = np.random.default_rng(0)
    size = rng.uniform(0.1, 0.4, (40, 2))
    low = rng.uniform(0, 1 - size)
    numbers = {"corner": [low, size], "corners": [low, low + size], "centre": [low + size / 2, size]}[layout]
    rows = (np.hstack(numbers) * np.tile(scale, 2)).tolist()
    write(folder / "x.json", coco_json({"a.jpg": [(1, *row) for row in rows]}, {1: "cat"}))
    (sample,) = load_dataset(folder).samples()
    np.testing.assert_allclose(sample.boxes, np.hstack([low, low + size]) * [100, 50, 100, 50], atol=1e-3)


def test_polygons_of_one_length_are_not_taken_for_keypoints(folder):
    rng = np.random.default_rng(0)
    polygons = rng.uniform(0.3, 0.7, (30, 1, 2)) + rng.uniform(-0.08, 0.08, (30, 5, 2))
    write(folder / "a.txt", "\n".join("0 " + " ".join(map(str, own.ravel())) for own in polygons))
    (sample,) = load_dataset(folder).samples()
    np.testing.assert_allclose(sample.boxes[:, :2], polygons.min(1) * [100, 50], atol=1e-3)


@pytest.mark.parametrize(
    ("info", "box"), [({"contributor": "Label Studio"}, (5, 5, 9, 9)), ({}, (5, 70, 9, 9))]
)
def test_a_portrait_photo_keeps_boxes_that_were_drawn_upright(tmp_path, info, box):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "result.json", coco_json({"a.jpg": [(1, *box)]}, {1: "cat"}) | {"info": info})
    assert boxes(tmp_path) == [("cat", 5, box[1], 14, box[1] + 9)]


def test_label_studios_notes_number_the_classes(folder):
    write(folder / "notes.json", {"categories": [{"id": 0, "name": "dog"}, {"id": 4, "name": "cat"}]})
    write(folder / "a.txt", "4" + ROW[1:])
    assert boxes(folder) == CAT


def test_an_upload_loses_its_spaces_but_a_date_is_no_hash(tmp_path):
    write_image(tmp_path / "my cat (2).jpg")
    write_image(tmp_path / "20260102-b.jpg")
    for name in ("1f3c9a7e-my_cat_2", "20260101-b"):
        write(tmp_path / f"labels/{name}.txt", ROW)
    assert contents(load_dataset(tmp_path))["all"] == {"my cat (2).jpg": [("0", *BOX)], "20260102-b.jpg": []}


DOG = ("dog", 50, 10, 70, 30)


@pytest.mark.parametrize(
    ("second", "expected", "said"),
    [
        ([(2, 50, 10, 20, 20)], [*CAT, DOG], "both are used"),
        ([(1, 10, 10, 20, 20), (2, 50, 10, 20, 20)], [*CAT, DOG], "both are used"),
        ([(1, 12, 10, 20, 20), (2, 50, 10, 20, 20)], CAT, "labelled otherwise"),
        ([(2, 10, 10, 20, 20)], CAT, "labelled otherwise"),
        ([], CAT, ""),
    ],
)
def test_labels_in_several_files_are_joined_unless_they_are_versions(folder, second, expected, said):
    for name, rows in (("1.json", [(1, 10, 10, 20, 20)]), ("2.json", second)):
        write(folder / name, coco_json({"a.jpg": rows}, {1: "cat", 2: "dog"}))
    assert boxes(folder) == expected
    assert said in reported(load_dataset(folder))


def test_a_label_folder_for_each_class_is_joined(folder):
    write(folder / "labels/cats/a.txt", ROW)
    write(folder / "labels/dogs/a.txt", "1 0.6 0.4 0.2 0.4")
    assert boxes(folder) == [*CAT, DOG]


@pytest.mark.parametrize(
    ("name", "empty"),
    [("labels/a.txt", ""), ("train.json", coco_json({"a.jpg": []}, {})), ("a.xml", voc_xml([]))],
)
@pytest.mark.parametrize("real", ["labelme groups", "coco polygons"])
def test_an_empty_export_does_not_hide_the_labels(folder, name, empty, real):
    write(folder / name, empty)
    write(folder / FILES[real][0], FILES[real][1])
    assert boxes(folder) == CAT


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train/train train/test_tube val/train val/test_tube val/bus", {"train": 2, "val": 3}),
        ("train test_tube bus", {"all": 3}),
        ("trainval/train trainval/val test", {"train": 1, "val": 1, "test": 1}),
    ],
)
def test_a_class_folder_is_no_split(tmp_path, folders, expected):
    names = ["train", "test tube", "bus"] if "bus" in folders else ["cat"]
    for number, place in enumerate(folders.split()):
        write_image(tmp_path / place / f"{number}.jpg")
        write(tmp_path / place / f"{number}.xml", voc_xml([(name, 11, 11, 30, 30) for name in names]))
    assert {split: len(own) for split, own in load_dataset(tmp_path).splits.items()} == expected


def test_a_cvat_projects_subsets_may_share_names(tmp_path):
    entry = '<image name="f.png" subset="{}"><box label="{}" xtl="10" ytl="10" xbr="30" ybr="30"/></image>'
    subsets = {"Train": "cat", "Validation": "dog"}
    for subset in subsets:
        write_image(tmp_path / "images" / subset / "f.png")
    images = "".join(entry.format(*pair) for pair in subsets.items())
    write(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    assert contents(load_dataset(tmp_path)) == {"train": {"f.png": CAT}, "val": {"f.png": [("dog", *BOX)]}}


@pytest.mark.parametrize(("folder", "splits"), [("val", ["train", "val"]), ("elsewhere", ["train"])])
def test_a_validation_folder_may_be_renamed_or_absent(tmp_path, folder, splits):
    yolo_pair(tmp_path, "train/images/a.jpg")
    yolo_pair(tmp_path, f"{folder}/images/b.jpg")
    write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat]")
    assert list(load_dataset(tmp_path).splits) == splits


@pytest.mark.parametrize("place", ["project/configs/my.yaml", "elsewhere/my.yaml"])
def test_a_yamls_path_may_count_from_the_working_folder(tmp_path, monkeypatch, place):
    yolo_pair(tmp_path, "project/datasets/pets/images/train/a.jpg")
    config = write(tmp_path / place, "path: datasets/pets\ntrain: images/train\nnames: [cat]")
    monkeypatch.chdir(tmp_path / "project")
    assert contents(load_dataset(config)) == {"train": {"a.jpg": CAT}}


@pytest.mark.parametrize("export", ["export.json", "export.zip"])
def test_an_export_without_images_labels_those_of_an_earlier_set(tmp_path, export):
    write_image(tmp_path / "photos/a.jpg")
    write(tmp_path / "downloads/export.json", [task(result())])
    with zipfile.ZipFile(tmp_path / "downloads/export.zip", "w") as archive:
        archive.writestr("data.yaml", "train: train.txt\nnames: {0: cat}")
        archive.writestr("train.txt", "data/images/train/a.jpg")
        archive.writestr("labels/train/a.txt", ROW)
    (split,) = contents(load_dataset(f"{tmp_path}/photos+{tmp_path}/downloads/{export}")).values()
    assert split == {"a.jpg": CAT}
    with pytest.raises(FrcnnError, match=r"no images were found for export\.json; .*IMAGES\+LABELS"):
        load_dataset(tmp_path / "downloads/export.json")


def test_an_orphaned_label_does_not_land_on_another_sets_image(tmp_path):
    yolo_pair(tmp_path, "a/1.jpg")
    yolo_pair(tmp_path, "b/2.jpg")
    write(tmp_path / "b/1.txt", "0 0.7 0.7 0.1 0.1")
    assert contents(load_dataset(f"{tmp_path}/a+{tmp_path}/b"))["all"]["1.jpg"] == [("0", *BOX)]
