"""Large labelled images cut into small files, which then train like any other images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
from PIL import Image

from frcnn.datasets.dataset import Kind, Sample
from frcnn.images.large_image import LargeImage
from frcnn.images.resizing import ResizeRule
from frcnn.images.tiling import Level, Tiling, Window, windows
from frcnn.training.crop_plan import Cropping
from frcnn.training.transforms import cut_boxes
from frcnn.utils.console import log, progress
from frcnn.utils.threads import decoding_threads, map_ahead

_OVERLAP = 1 / 4
_EMPTY_PER_LABELLED = 0.5  # at most: a survey can be almost all background


class Crop(NamedTuple):
    source: Sample
    window: Window
    sample: Sample  # its file is still to be written


def plan_crops(samples: Sequence[Sample], cropping: Cropping, folder: Path) -> list[Crop]:
    """Crops at each of the tiling's scales, for files in `folder`: all with objects, and some without."""
    crops = [
        crop
        for place, sample in enumerate(samples)
        for crop in _crops(sample, cropping.tiling, cropping.side, folder / str(place))
    ]
    empty = [place for place, crop in enumerate(crops) if not crop.sample.has_objects]
    allowed = round(_EMPTY_PER_LABELLED * (len(crops) - len(empty)))
    dropped = set(np.random.default_rng(0).permutation(empty)[allowed:].tolist())
    return [crop for place, crop in enumerate(crops) if place not in dropped]


def write_crops(
    crops: Sequence[Crop], tiling: Tiling, rule: ResizeRule, deadline: float = math.inf
) -> list[Sample]:
    """At `deadline`, the images not yet cut are left out."""

    def write(own: list[Crop]) -> list[Sample]:
        source = LargeImage(own[0].source.image, tiling.scale, rule.pixel_range)
        for _, window, sample in own:
            image = Image.new("RGB", (sample.width, sample.height), rule.padding_colour)
            image.paste(source.region(window.box, window.size))
            Path(sample.image).parent.mkdir(exist_ok=True)
            image.save(sample.image, quality=95, subsampling=0)
        return [crop.sample for crop in own]

    by_image = [list(own) for _, own in groupby(crops, lambda crop: crop.source)]
    pixels = max((crop.source.width * crop.source.height for crop in crops), default=1)
    written: list[Sample] = []
    with closing(map_ahead(write, by_image, decoding_threads(pixels))) as results:
        for done, own in enumerate(progress(results, total=len(by_image), desc="Cutting crops"), 1):
            written += own
            if monotonic() > deadline and done < len(by_image) and any(crop.has_objects for crop in written):
                log.warning(f"To keep to the time, training uses {done} of {len(by_image)} images")
                break
    return written


def _crops(source: Sample, tiling: Tiling, side: int, stem: Path) -> Iterator[Crop]:
    for depth, level in enumerate(tiling.levels(source.width, source.height)):
        cuts = windows(source.width, source.height, level.scale, side, _OVERLAP * side, tight=False)
        for place, window in enumerate(cuts):
            yield Crop(source, window, _labelled(source, level, window, side, f"{stem}-{depth}-{place}.jpg"))


def _labelled(source: Sample, level: Level, window: Window, side: int, file: str) -> Sample:
    corner, far = np.reshape(window.box, (2, 2))
    scaled = (source.boxes - np.tile(corner, 2)) * np.tile(window.size / (far - corner), 2)
    boxes, visible, mostly_cut = cut_boxes(scaled, window.size)
    long_sides = (source.boxes[:, 2:] - source.boxes[:, :2]).max(1)
    of_another_level = (long_sides < level.smallest) | (long_sides > level.largest)
    kinds = np.where(mostly_cut | of_another_level, Kind.DIFFICULT, source.kinds).astype(np.uint8)
    boxes = boxes[visible]
    # A small image is padded, since training would enlarge it.
    width = window.size[0] if max(window.size) == side else side
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return Sample(
        file,
        width,
        window.size[1],
        boxes,
        source.labels[visible],
        kinds[visible],
        areas,
        cut_from=source.image,
    )
