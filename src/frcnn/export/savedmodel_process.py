"""Makes a SavedModel in a process of its own: once torchax is imported, `torch.compile` no longer works."""

import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL

import numpy as np

from frcnn.errors import FrcnnError, first_line
from frcnn.export.converting import converting
from frcnn.inference.runtimes import as_export_input
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.utils.arrays import Floats, Ints, Pixels
from frcnn.utils.extras import needing
from frcnn.utils.processes import start_module
from frcnn.weights.model_file import load_model, save_model


def convert(model: FasterRcnn, folder: Path, scratch: Path) -> None:
    model_file = scratch / "model.safetensors"
    error_file = scratch / "error.txt"
    save_model(model, model_file)
    with start_module(__name__, model_file, folder, error_file, stdout=DEVNULL, stderr=DEVNULL) as process:
        status = process.wait()
    if error_file.exists():
        raise FrcnnError(error_file.read_text("utf-8"))
    if status:
        raise FrcnnError(f"the converter to savedmodel ended with status {status}")


def load_savedmodel(folder: Path, spec: ModelSpec) -> Callable[[Pixels, float], tuple[Floats, Floats, Ints]]:
    import tensorflow as tf

    module = tf.saved_model.load(str(folder))

    def detect(pixels: Pixels, min_score: float) -> tuple[Floats, Floats, Ints]:
        found = module(as_export_input(pixels, spec), tf.constant(min_score, tf.float32))
        return np.asarray(found["boxes"]), np.asarray(found["scores"]), np.asarray(found["labels"])

    return detect


def _main(model_file: Path, folder: Path, error_file: Path) -> None:
    try:
        with converting("savedmodel"):
            with needing("savedmodel", "exporting to savedmodel"):
                from frcnn.export.to_savedmodel import write_savedmodel

            write_savedmodel(load_model(model_file), folder)
    except (FrcnnError, OSError, MemoryError) as error:
        error_file.write_text(first_line(error), "utf-8", "backslashreplace")


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
