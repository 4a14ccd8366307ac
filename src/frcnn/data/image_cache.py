"""Training images, resized once and kept in a bounded amount of memory."""

from collections.abc import Iterable
from io import BytesIO

from PIL import Image

from frcnn.data.dataset import Sample
from frcnn.data.images import load_fitted
from frcnn.structures import Sizing

CACHE_BYTES = 2 << 30
_BYTES_PER_PIXEL = 4  # Pillow's, for RGB


class ImageCache:
    def __init__(self, samples: Iterable[Sample], sizing: Sizing) -> None:
        self.sizing = sizing
        pixels = sum(w * h for w, h in (sizing(sample.width, sample.height) for sample in set(samples)))
        self._all_fit = _BYTES_PER_PIXEL * pixels <= CACHE_BYTES
        self._kept: dict[Sample, Image.Image | bytes] = {}
        self._kept_bytes = 0

    def __getitem__(self, sample: Sample) -> Image.Image:
        """The same pixels whether or not they were kept, so thread timing changes no result."""
        entry = self._kept.get(sample) or self._read(sample)
        return Image.open(BytesIO(entry)).copy() if isinstance(entry, bytes) else entry

    def _read(self, sample: Sample) -> Image.Image | bytes:
        image, _ = load_fitted(sample.image, self.sizing)
        entry: Image.Image | bytes = image
        length = _BYTES_PER_PIXEL * image.width * image.height
        if not self._all_fit and sample.width >= 1.5 * image.width:
            # A small JPEG of a large photo takes a tenth of the room, and of the photo's time to decode.
            image.save(file := BytesIO(), "JPEG", quality=95, subsampling=0)
            entry, length = file.getvalue(), file.tell()
        if self._kept_bytes + length <= CACHE_BYTES:
            self._kept[sample] = entry
            self._kept_bytes += length
        return entry
