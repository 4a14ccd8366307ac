"""Training images, resized once and kept in a bounded amount of memory."""

import math
from collections.abc import Iterable
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from frcnn.datasets.dataset import Sample
from frcnn.images.resizing import ResizeRule

CACHE_BYTES = 2 << 30
_BYTES_PER_PIXEL = 4  # Pillow's, for RGB


class ImageCache:
    def __init__(self, samples: Iterable[Sample], rule: ResizeRule, enlarge: bool = True) -> None:
        self.rule = rule
        self.enlarge = enlarge
        pixels = sum(math.prod(self._rule_for(own).size(own.width, own.height)) for own in set(samples))
        self._all_fit = _BYTES_PER_PIXEL * pixels <= CACHE_BYTES
        self._kept: dict[Sample, Image.Image | bytes] = {}
        self._kept_bytes = 0

    def __getitem__(self, sample: Sample) -> Image.Image:
        """The same pixels whether or not they were kept, so thread timing changes no result."""
        entry = self._kept.get(sample) or self._read(sample)
        return Image.open(BytesIO(entry)).copy() if isinstance(entry, bytes) else entry

    def _rule_for(self, sample: Sample) -> ResizeRule:
        own_side = max(sample.width, sample.height)
        if self.enlarge or own_side >= self.rule.long_side:
            return self.rule
        return replace(self.rule, long_side=own_side)

    def _read(self, sample: Sample) -> Image.Image | bytes:
        pixels, _ = self._rule_for(sample).load(sample.image)
        image = Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8))
        entry: Image.Image | bytes = image
        length = _BYTES_PER_PIXEL * image.width * image.height
        if not self._all_fit and sample.width >= 1.5 * image.width:
            # A small JPEG of a large photo takes a tenth of the room, and of the photo's time to decode.
            file = BytesIO()
            image.save(file, "JPEG", quality=95, subsampling=0)
            entry = file.getvalue()
            length = len(entry)
        if self._kept_bytes + length <= CACHE_BYTES:
            self._kept[sample] = entry
            self._kept_bytes += length
        return entry
