"""Whatever is done to a label file, the outcome is a sound dataset or a one-line error."""

import json
import random
import re
import zipfile
from io import BytesIO

import numpy as np
import pytest
from helpers import ROW, write, write_image
from test_labels import COCO, CSV, XML, YAML

from frcnn import FrcnnError
from frcnn.datasets.discovery import load_dataset

CVAT = """<annotations><meta><task><labels><label><name>a</name></label></labels></task></meta>
<image id="0" name="a.jpg" width="100" height="50">
<box label="a" xtl="10" ytl="20" xbr="50" ybr="30" rotation="9"/><polygon label="a" points="1,2;9,4;5,8"/>
<ellipse label="a" cx="50" cy="25" rx="10" ry="5"/><mask label="a" left="3" top="4" width="5" height="6"/>
</image></annotations>"""
SHAPES = [
    {"label": "a", "shape_type": kind, "points": [[30, 30], [10, 10]]} for kind in ("rectangle", "circle")
]
FILES = {
    "yolo": ("a.txt", ROW + "1 0.1 0.1 0.5 0.1 0.5 0.5\n"),
    "classes": ("classes.txt", "a\nb\n"),
    "yaml": ("data.yaml", "path: .\n" + YAML),
    "darknet": ("obj.data", "classes = 2\ntrain = train.txt\nnames = classes.txt\n"),
    "voc": ("a.xml", XML),
    "cvat": ("annotations.xml", CVAT),
    "coco": ("x.json", COCO),
    "labelme": ("a.json", json.dumps({"shapes": SHAPES, "imageWidth": 100, "imageHeight": 50})),
    "csv": ("x.csv", CSV),
}
VALUES = [
    *b"- 0 -1 1e999 1e39 1e-99 NaN nan -inf null true".split(),
    *b'[] [[]] {} "" " \' , ; : & *a \\ <a/> .. \xff \0'.split(),
    *(b"", b"\n", "é".encode(), b"9" * 30, b"9" * 5000, b'"\\ud800"'),
]


def mutated(content, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        # Half replace a whole word or number, which more often leaves a file that parses.
        words = [match.span() for match in re.finditer(rb'"[\w.]*"|[\w.]+', content)]
        start = rng.randrange(len(content) + 1)
        start, end = rng.choice(words) if words and rng.random() < 0.5 else (start, start + rng.randrange(4))
        other = rng.randrange(len(content) + 1)
        content = content[:start] + rng.choice([*VALUES, content[other : other + 20]]) + content[end:]
    return content


def outcome(data, content):
    try:
        dataset = load_dataset(data)
    except FrcnnError as error:
        assert "\n" not in str(error), content
        return "error"
    for sample in (sample for split in dataset.splits.values() for sample in split):
        assert ((sample.boxes >= 0) & (sample.boxes <= [100, 50, 100, 50])).all(), content
        assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all(), content
        assert np.isfinite(sample.areas).all(), content
        assert set(sample.labels) <= set(range(len(dataset.classes))), content
    return "result"


@pytest.fixture(autouse=True)
def silent(caplog):
    """The messages quote broken text, which pytest's workers cannot send to each other."""
    caplog.set_level("ERROR", "frcnn")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FILES)
def test_a_label_file(kind, tmp_path):
    name, text = FILES[kind]
    rng = random.Random(0)
    outcomes = set()
    write_image(tmp_path / "a.jpg")
    if kind in ("yolo", "classes", "yaml", "darknet"):
        for beside, content in {"a.txt": ROW, "classes.txt": "a\nb", "train.txt": "a.jpg"}.items():
            write(tmp_path / beside, content)
    for _ in range(400):
        write(tmp_path / name, content := mutated(text.encode(), rng))
        outcomes.add(outcome(tmp_path, content))
    assert outcomes == {"error", "result"}


def test_a_zip(tmp_path):
    with zipfile.ZipFile(file := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "a.txt": ROW,
            "a.png": write_image(tmp_path / "a.png", (2, 2)).read_bytes(),
        }.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    rng = random.Random(0)
    outcomes = set()
    for _ in range(300):
        content = bytearray(file.getvalue())
        content[rng.randrange(len(content))] = rng.randrange(256)
        outcomes.add(outcome(write(tmp_path / "x.zip", bytes(content)), content))
    assert outcomes == {"error", "result"}
