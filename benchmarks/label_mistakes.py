"""Spoils some labels of DATA's test split, and looks for them in the report's list of likely mistakes.

python benchmarks/label_mistakes.py MODEL DATA
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from frcnn import Detector, convert
from frcnn.datasets.discovery import load_dataset
from frcnn.utils.boxes import touching

EACH = 5  # labels of each class that are removed, and as many that are given the next class

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model", metavar="MODEL")
parser.add_argument("data", metavar="DATA")
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    copy = convert(args.data, to="yolo", out=Path(folder, "data"))
    rng = np.random.default_rng(0)
    dataset = load_dataset(copy)
    label_files = {path.stem: path for path in copy.rglob("*.txt")}
    untouched = list(rng.permutation(dataset.splits["test"]))
    spoiled = {"removed": [], "swapped": []}
    for how, cases in spoiled.items():
        for label in np.repeat(range(len(dataset.classes)), EACH):
            sample = next(sample for sample in untouched if label in sample.labels)
            untouched.remove(sample)
            row = rng.choice(np.flatnonzero(sample.labels == label))
            file = label_files[Path(sample.image).stem]
            lines = file.read_text().splitlines()
            other = f"{(label + 1) % len(dataset.classes)} {lines[row].partition(' ')[2]}"
            lines[row] = "" if how == "removed" else other
            file.write_text("\n".join(lines))
            cases.append((Path(sample.image).name, sample.boxes[row]))

    Detector(args.model).val(copy, split="test", out=Path(folder, "report"))
    with open(Path(folder, "report", "label-mistakes.csv"), encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    boxes = np.float32([[row[key] for key in ("x1", "y1", "x2", "y2")] for row in rows])
    print(f"The list has {len(rows)} entries. The places of the spoiled labels in it:")
    for how, cases in spoiled.items():
        places = []
        for name, box in cases:
            pairs = touching(boxes, box[None])
            places += [int(p) + 1 for p in pairs.first[pairs.iou >= 0.5] if rows[p]["file"] == name][:1]
        print(f"{how}: {sorted(places)}; {len(cases) - len(places)} of {len(cases)} are not listed")
