"""Scores each export of a model beside the original, or exports every preset.

    python benchmarks/exports.py DATA --model MODEL [--only FORM ...]
    python benchmarks/exports.py DATA --presets [NAME ...]

An artefact gets the whole decoded image, as it would without frcnn. A preset trains for a few steps on DATA,
and its export is then checked on wide, tall and empty images, as every export is.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from frcnn import Detections, Detector
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.writing import write_dataset
from frcnn.export.savedmodel_process import load_savedmodel
from frcnn.images.decoding import load_image
from frcnn.inference.runtimes import open_runtime
from frcnn.metrics.scores import score
from frcnn.weights.presets import PRESETS

FORMS = {
    "onnx": ("onnx", "a.onnx", False),
    "openvino": ("openvino", "a.xml", False),
    "savedmodel": ("savedmodel", "saved", False),
    "onnx-int8": ("onnx", "b.onnx", True),
    "openvino-int8": ("openvino", "b.xml", True),
}


def score_exports(args, folder):
    detector = Detector(args.model, "cpu", precision="float32")
    dataset = load_dataset(args.data).with_classes(detector.classes)
    write_dataset(replace(dataset, splits={"all": dataset.splits["train"][:32]}), "yolo", folder / "samples")
    samples = dataset.splits["test"]
    print(f"{'original':14} test AP {detector.val(args.data, split='test').AP:.4f}", flush=True)
    for name in args.only:
        to, file, int8 = FORMS[name]
        start = time.perf_counter()
        path = detector.export(to=to, out=folder / file, int8=int8, samples=folder / "samples")
        seconds = time.perf_counter() - start
        run = (
            load_savedmodel(path, detector.model.spec)
            if to == "savedmodel"
            else open_runtime(path, "cpu", None)
        )
        found = [
            Detections(*run(np.asarray(load_image(s.image)), 0.005), dataset.classes, s.width, s.height)
            for s in samples
        ]
        ap = score(samples, found, dataset.classes, "test").AP
        print(f"{name:14} test AP {ap:.4f}, exported in {seconds:.0f} s", flush=True)


def export_presets(args, folder):
    dataset = load_dataset(args.data)
    few = dataset.splits["train"][:2]
    write_dataset(replace(dataset, splits={"train": few, "val": few}), "coco", folder / "data")
    for name in args.presets or PRESETS:
        detector = Detector(name, "cpu")
        logging.getLogger("frcnn").setLevel("ERROR")
        detector.train(folder / "data", out=folder / name, imgsz=256, epochs=3, batch=1)
        logging.getLogger("frcnn").setLevel("INFO")
        print(name, flush=True)
        detector.export(to="onnx", out=folder / f"{name}.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--model")
    what.add_argument("--presets", nargs="*", choices=PRESETS)
    parser.add_argument("--only", nargs="+", choices=FORMS, default=list(FORMS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (score_exports if args.model else export_presets)(args, Path(scratch))
