"""Whole commands and the Python API, on generated sets at the extremes of classes and of objects."""

import csv
import shutil

import numpy as np
from discs import COUNT, SIDE, write_set
from timing import process, seconds, show

from frcnn import Detector


def commands(args, folder):
    show("frcnn --help", f"{process('-m', 'frcnn', '--help')[0]:7.2f} s")
    for classes, objects in ((1, 2), (80, 2), (1, 1000), (80, 1000)):
        name = f"classes {classes}, objects {objects}"
        few = write_set(folder / name / "few", classes, objects)
        many = folder / name / "many"
        for copy in range(10):
            shutil.copytree(few, many / str(copy))
        detector = Detector(device=args.device)
        run = detector.train(
            few, out=folder / name / "run", imgsz=SIDE, epochs=10, pretrained=args.pretrained
        )
        with (run.folder / "metrics.csv").open() as file:
            rate = np.median([float(row["images_per_second"]) for row in csv.DictReader(file)])
        show(f"{name}: train", f"{rate:7.1f} images/s")

        model = run.model
        files = sorted(few.glob("*.jpg"))
        for what, words in {
            "predict, 1 image": ["predict", model, files[0]],
            f"predict, {COUNT} images": ["predict", model, few],
            f"predict, {10 * COUNT} images": ["predict", model, many],
            f"val, {COUNT} images": ["val", model, few, "--split", "all"],
            f"val, {10 * COUNT} images": ["val", model, many, "--split", "all"],
        }.items():
            time, megabytes = process("-m", "frcnn", *words, "--json", "--device", args.hardware.device)
            show(f"{name}: {what}", f"{time:7.1f} s, {megabytes:.0f} MB")
        for what, source in (("one file", files[0]), ("a list", files)):
            time = seconds(lambda detector=detector, source=source: detector.predict(source), warm_up=1)
            count = len(source) if isinstance(source, list) else 1
            show(f"{name}: Detector.predict, {what}", f"{1000 * time / count:7.1f} ms an image")
