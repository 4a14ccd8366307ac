"""Crowded images, a busy processor and large images on a CPU, beside another release.

    python benchmarks/speed/strain.py FOLDER [--beside SRC] [--only PART ...]

SRC is the other release's `src` folder. Each release trains its own `small` on generated sets, and this one
also runs the other's models. FOLDER keeps the sets and the models, so a second run only measures.
"""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from discs import COUNT, SIDE, write_set
from PIL import Image
from timing import process, show

_EPOCHS = {2: 10, 1000: 10, 3000: 2}  # by the objects in an image
_PREDICTION = """
import sys, timeit
from frcnn import Detector
model, *files = sys.argv[1:]
detector = Detector(model, "cpu")
print(min(timeit.repeat(lambda: detector.predict(files), number=1, repeat=4)) / len(files))
"""


def frcnn(*words):
    return process("-m", "frcnn", *words, "--json", "--device", "cpu")


def discs(folder, objects):
    data = folder / str(objects)
    return data if data.exists() else write_set(data, 1, objects)


def trained(folder, release, objects):
    run = folder / f"{release}-{objects}"
    if not run.exists():
        frcnn("train", discs(folder, objects), "--imgsz", SIDE, "--epochs", _EPOCHS[objects], "--out", run)
    return run / "best.safetensors"


def seconds_an_image(model, files):
    return float(subprocess.check_output([sys.executable, "-c", _PREDICTION, model, *files]))


def memory(folder, release):
    image = folder / "320x256.jpg"
    Image.open(discs(folder, 3000) / "0.jpg").crop((0, 0, 320, 256)).save(image)
    for objects in (2, 3000):
        _, megabytes = frcnn("predict", trained(folder, release, objects), image)
        yield f"one 320x256 image, by a model for {objects} objects", f"{megabytes:.0f} MB"


def crowd(folder, release):
    for objects in (2, 1000):
        time = seconds_an_image(trained(folder, release, objects), discs(folder, objects).glob("*.jpg"))
        yield f"an image of {objects} objects", f"{1000 * time:.0f} ms"


def val(folder, release):
    with TemporaryDirectory() as many:
        for copy in range(10):
            shutil.copytree(discs(folder, 1000), Path(many, str(copy)))
        time, megabytes = frcnn("val", trained(folder, release, 1000), many, "--split", "all")
    yield f"val, {10 * COUNT} images of 1000 objects", f"{time:.1f} s, {megabytes:.0f} MB"


@contextmanager
def busy_program():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as program:
        try:
            yield
        finally:
            program.kill()


def busy(folder, _):
    def rate(**variables):
        with TemporaryDirectory() as run, patch.dict(os.environ, variables):
            frcnn("train", discs(folder, 2), "--imgsz", SIDE, "--epochs", 3, "--out", run)
            with Path(run, "metrics.csv").open(encoding="utf-8-sig") as file:
                rates = [float(row["images_per_second"]) for row in csv.DictReader(file)]
        return f"{statistics.median(rates):.1f} images/s"

    yield "training alone", rate()
    with busy_program():
        yield "training beside a busy program", rate()
        yield "the same on one thread", rate(OMP_NUM_THREADS="1")


def tiles(folder, release):
    """PNG, which is slow to decode."""
    large = folder / "large"
    if not large.exists():
        large.mkdir()
        rng = np.random.default_rng(0)
        for number in range(8):
            pixels = np.asarray(Image.open(discs(folder, 2) / f"{number}.jpg").resize((4000, 3000)))
            noisy = (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(large / f"{number}.png", compress_level=1)
    time, megabytes = frcnn("predict", trained(folder, release, 2), large, "--tile", 1500)
    yield "predict, 8 images of 4000x3000 in tiles", f"{time:.1f} s, {megabytes:.0f} MB"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, crowd, val, busy, tiles)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--beside", metavar="SRC")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    # A title, whose model it runs, and its variables. The other release is first, to train its own models.
    other = ("the other release", "other", {"PYTHONPATH": args.beside})
    mixed = ("this release, the other's model", "other", {})
    this = ("this release", "this", {})
    for part in args.only:
        beside = [other] if part == "busy" else [other, mixed]  # that part uses no trained model
        for title, release, variables in [*beside, this] if args.beside else [this]:
            with patch.dict(os.environ, variables):
                for name, figure in parts[part](args.folder, release):
                    show(f"{title}: {name}", figure)
