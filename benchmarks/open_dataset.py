"""Times opening large datasets for training, in each of the three main formats.

    python benchmarks/open_dataset.py [--images 10000 100000]

Each set has ten boxes an image, 80 classes, a train and a val split, and small JPEGs that all differ.
It is opened in a fresh process, up to the point where a model could be built. Linux and macOS only.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.formats import WRITERS
from frcnn.datasets.splitting import split_for_training
from frcnn.training.measure import Measurements

WIDTH = 640
HEIGHT = 480
BOXES = 10
CLASSES = 80


def generate(folder, kind, count):
    rng = np.random.default_rng(0)
    buffer = io.BytesIO()
    writer = WRITERS[kind]
    Image.new("RGB", (WIDTH, HEIGHT)).save(buffer, "JPEG")
    jpeg = buffer.getvalue()
    splits = {"train": [], "val": []}
    for split in splits:
        (folder / writer.image_folder(split)).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        split = "train" if number % 10 else "val"
        path = folder / writer.image_folder(split) / f"{number:07}.jpg"
        # A comment segment makes each file different, though all have the same length.
        path.write_bytes(jpeg[:2] + b"\xff\xfe\x00\x09" + path.stem.encode() + jpeg[2:])
        corners = rng.uniform(0, 350, (BOXES, 2))
        sizes = rng.uniform(8, 120, (BOXES, 2))
        boxes = np.hstack([corners, corners + sizes]).round(2)
        labels = rng.integers(CLASSES, size=BOXES)
        splits[split].append(Sample(str(path), WIDTH, HEIGHT, boxes, labels, 0 * labels, sizes.prod(1)))
    writer.write(Dataset("", kind, [f"class {n}" for n in range(CLASSES)], splits), folder)


def open_for_training(folder):
    training, validation, _ = split_for_training(load_dataset(folder), seed=0)
    Measurements(training).anchors(512, [8, 16, 32])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
    print(sum(len(sample.boxes) for sample in training + validation), round(peak))


def in_new_process(*words):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=True)
    return done.stdout, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--generate", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--open", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.generate:
        generate(Path(args.generate[0]), args.generate[1], args.images[0])
    elif args.open:
        open_for_training(args.open)
    else:
        print("format   images      boxes  seconds  peak MB")
        for kind in ("coco", "voc", "yolo"):
            for count in args.images:
                with tempfile.TemporaryDirectory() as folder:
                    in_new_process(__file__, "--generate", folder, kind, "--images", count)
                    output, seconds = in_new_process(__file__, "--open", folder)
                boxes, peak = map(int, output.split())
                print(f"{kind:6} {count:8,} {boxes:10,} {seconds:8.1f} {peak:8}", flush=True)


if __name__ == "__main__":
    main()
