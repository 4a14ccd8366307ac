"""The images that an export is checked on, and that quantization is calibrated on."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from frcnn.datasets.discovery import inspect_dataset
from frcnn.datasets.splitting import training_split
from frcnn.datasets.trained_on import recognised
from frcnn.errors import FrcnnError
from frcnn.images.decoding import load_image
from frcnn.images.large_image import LargeImage
from frcnn.images.tiling import windows
from frcnn.inference.preprocess import Prepared, prepare_image, prepare_tile
from frcnn.inference.sources import expand, is_video
from frcnn.model.spec import ModelSpec
from frcnn.training.run_folder import BATCH, CONFIG, MODEL, data_of
from frcnn.utils.arrays import Pixels
from frcnn.utils.console import log

_FOR_CHECKING = 6
_FOR_CALIBRATION = 32
_TILES_OF_AN_IMAGE = 4
_LARGEST_SIDE = 6000


def find_samples(source: str | Path | None, model: Path | None, spec: ModelSpec, int8: bool) -> list[str]:
    """The user's images, shuffled, or else the run's. For a check alone, its image of a batch is enough."""
    if source is not None:
        found = [str(file) for file in expand([source]) if not is_video(file)]
        if not found:
            raise FrcnnError(f"{source}: the samples must be images")
    elif int8:
        try:
            found = _training_images(model, spec)
        except FrcnnError as error:
            raise FrcnnError(
                f"int8 needs samples, a folder of typical images to calibrate on: {error}"
            ) from None
    else:
        found = [str(model.with_name(BATCH))] if model and model.with_name(BATCH).is_file() else []
    return random.Random(0).sample(found, len(found))


def _training_images(model: Path | None, spec: ModelSpec) -> list[str]:
    if not model or model.name != MODEL or not model.with_name(CONFIG).is_file():
        raise FrcnnError("the model is not in its run's folder")
    data = data_of(model.parent)
    samples = training_split(inspect_dataset(data))
    if spec.trained_on:  # another set may have taken that place
        known = recognised(samples, spec.trained_on)
        samples = [sample for sample in samples if sample in known]
    if not samples:
        raise FrcnnError(f"{data} no longer holds the run's images")
    log.info(f"Calibrating on training images from {data}")
    return [sample.image for sample in samples]


def images_to_check(files: list[str], spec: ModelSpec) -> dict[str, Pixels]:
    # Larger than the network's input, or than a tile, and no multiple of a stride.
    long_side = min(round(1.3 * (spec.tile or spec.image_size)) | 1, _LARGEST_SIDE)
    short_side = long_side * 5 // 9
    rng = np.random.default_rng(0)
    images = {
        "a wide image": _texture((long_side, short_side), rng),
        "a tall image": _texture((short_side, long_side), rng),
        "an empty image": np.full((short_side, short_side, 3), 255, np.uint8),
    }
    reach = 3 * spec.tile if spec.tile else None  # some tiles are enough
    for file in files[:_FOR_CHECKING]:
        images[file] = np.array(load_image(file, spec.resize_rule.pixel_range))[:reach, :reach]
    return images


def calibration_inputs(files: list[str], spec: ModelSpec) -> Iterator[Prepared]:
    def inputs() -> Iterator[Prepared]:
        for file in files:
            if tiling := spec.tiling():
                image = LargeImage(file, tiling.scale, spec.resize_rule.pixel_range)
                width, height = image.size
                cuts = list(windows(width, height, tiling.scale, tiling.side, tiling.overlap, tight=True))
                for window in random.Random(0).sample(cuts, min(len(cuts), _TILES_OF_AN_IMAGE)):
                    yield prepare_tile(spec.resize_rule, image, window)
            else:
                yield prepare_image(spec.resize_rule, file)

    return islice(inputs(), _FOR_CALIBRATION)


def _texture(size: tuple[int, int], rng: np.random.Generator) -> Pixels:
    """Blobs of several sizes. No two places look alike, so no two scores tie."""
    layers = (
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size) for n in (5, 17, 61)
    )
    return np.asarray(sum(np.asarray(layer) // 3 for layer in layers), np.uint8)
