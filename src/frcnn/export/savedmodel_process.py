"""Makes a SavedModel in a process of its own: once torchax is imported, `torch.compile` no longer works."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from frcnn.errors import FrcnnError, first_line
from frcnn.extras import needing
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import Floats, Ints, Pixels
from frcnn.weights.model_file import load_model, save_model


def convert(model: FasterRcnn, folder: Path, scratch: Path) -> None:
    save_model(model, file := scratch / "model.safetensors")
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, file, folder, report := scratch / "error.txt"],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if done.returncode:
        unknown = f"the converter to savedmodel ended with status {done.returncode}"
        raise FrcnnError(report.read_text("utf-8") if report.exists() else unknown)


def load_savedmodel(folder: Path) -> Callable[[Pixels, float], tuple[Floats, Floats, Ints]]:
    import tensorflow as tf

    module = tf.saved_model.load(str(folder))

    def detect(pixels: Pixels, min_score: float) -> tuple[Floats, Floats, Ints]:
        found = module(pixels, tf.constant(min_score, tf.float32))
        return np.asarray(found["boxes"]), np.asarray(found["scores"]), np.asarray(found["labels"])

    return detect


def _main(file: Path, folder: Path, report: Path) -> None:
    try:
        with needing("savedmodel", "exporting to savedmodel"):
            from frcnn.export.to_savedmodel import write_savedmodel

        write_savedmodel(load_model(file), folder)
    except Exception as error:  # each converter raises its own
        about = "" if isinstance(error, FrcnnError) else "the model cannot be converted to savedmodel: "
        report.write_text(about + first_line(error), "utf-8", "backslashreplace")
        raise


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
