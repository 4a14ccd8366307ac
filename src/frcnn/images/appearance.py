"""What is known of an image file's content. Each part is read when first needed, and only once."""

import hashlib
from typing import NamedTuple

from PIL import Image

from frcnn.images.decoding import fitted, opened
from frcnn.images.depth import PixelRange

THUMBNAIL_SIDE = 8
DIGEST_BYTES = 8


class Glance(NamedTuple):
    thumbnail: bytes  # grey, 8x8, upright
    extremes: PixelRange | None  # of an image of more than 8 bits


class Appearance:
    __slots__ = ("_digest", "_glance", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self._digest: bytes | None = None
        self._glance: Glance | None = None

    def digest(self) -> bytes:
        """Equal for byte-identical files."""
        if self._digest is None:
            with open(self.path, "rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").digest()[:DIGEST_BYTES]
        return self._digest

    def glance(self) -> Glance:
        """It decodes the file, and so raises FrcnnError for a damaged one."""
        if self._glance is None:
            with opened(self.path) as image:
                extremes = image.info.get("extremes")
                small, _ = fitted(image, lambda *_: (4 * THUMBNAIL_SIDE,) * 2, is_callers=False)
            thumbnail = small.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
            self._glance = Glance(thumbnail.tobytes(), extremes)
        return self._glance
