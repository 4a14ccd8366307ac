"""Whole commands and the Python API, on generated sets at the extremes of classes and of objects."""

import csv
import shutil

import numpy as np
from PIL import Image, ImageDraw
from timing import process, seconds, show

from frcnn import Detector

_SIDE = 512
_FEW = 20


def commands(args, folder):
    show("frcnn --help", f"{process('-m', 'frcnn', '--help')[0]:7.2f} s")
    for classes, objects in ((1, 2), (80, 2), (1, 1000), (80, 1000)):
        name = f"classes {classes}, objects {objects}"
        few = _write_set(folder / name / "few", classes, objects)
        many = folder / name / "many"
        for copy in range(10):
            shutil.copytree(few, many / str(copy))
        detector = Detector(device=args.device)
        run = detector.train(
            few, out=folder / name / "run", imgsz=_SIDE, epochs=10, pretrained=args.pretrained
        )
        with (run.folder / "metrics.csv").open() as file:
            rate = np.median([float(row["images_per_second"]) for row in csv.DictReader(file)])
        show(f"{name}: train", f"{rate:7.1f} images/s")

        model = shutil.copy(run.model, folder / name)  # away from its run, val scores every image
        files = sorted(few.glob("*.jpg"))
        for what, words in {
            "predict, 1 image": ["predict", model, files[0]],
            f"predict, {_FEW} images": ["predict", model, few],
            f"predict, {10 * _FEW} images": ["predict", model, many],
            f"val, {_FEW} images": ["val", model, few],
            f"val, {10 * _FEW} images": ["val", model, many],
        }.items():
            time, megabytes = process("-m", "frcnn", *words, "--json", "--device", args.hardware.device)
            show(f"{name}: {what}", f"{time:7.1f} s, {megabytes:.0f} MB")
        for what, source in (("one file", files[0]), ("a list", files)):
            time = seconds(lambda detector=detector, source=source: detector.predict(source), warm_up=1)
            count = len(source) if isinstance(source, list) else 1
            show(f"{name}: Detector.predict, {what}", f"{1000 * time / count:7.1f} ms an image")


def _write_set(folder, classes, objects):
    """Discs on a jittered grid, a colour for each class."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    across = int(np.ceil(objects**0.5)) + 1
    colours = rng.integers(80, 256, (classes, 3))
    for number in range(_FEW):
        image = Image.new("RGB", (_SIDE, _SIDE), (40, 40, 40))
        rows = []
        for cell in rng.permutation(across**2)[:objects]:
            label = rng.integers(classes)
            side = rng.uniform(0.6, 0.9) / across
            x, y = (np.array(divmod(cell, across)) + rng.uniform(0.45, 0.55, 2)) / across
            ImageDraw.Draw(image).circle((x * _SIDE, y * _SIDE), side * _SIDE / 2, tuple(colours[label]))
            rows.append(f"{label} {x:.5f} {y:.5f} {side:.5f} {side:.5f}\n")
        image.save(folder / f"{number}.jpg", quality=92)
        (folder / f"{number}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("".join(f"class {label}\n" for label in range(classes)))
    return folder
