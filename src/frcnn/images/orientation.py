"""EXIF's eight orientations: 1 is upright, and from 5 on the stored sides are swapped."""

import os
import warnings
from typing import IO

from PIL import ExifTags, Image

_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Damaged EXIF is common and harmless: the image is then taken as stored.
warnings.filterwarnings("ignore", ".*(EXIF data|Truncated File Read)", UserWarning, "PIL")


def orientation_of(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    file = getattr(image, "fp", None)
    if image.format == "PNG" and file and _has_metadata_after_pixels(file):
        image.load()
    try:
        # The base method, because PNG's own always decodes the whole image first.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged EXIF raises many types
        return 1
    return value if isinstance(value, int) and value in _UPRIGHTING else 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation in _UPRIGHTING:
        image = image.transpose(_UPRIGHTING[orientation])
    # A kept orientation would turn it again. Pillow needs the timestamp to read a WebP's pixels.
    image.info = {key: value for key, value in image.info.items() if key == "timestamp"}
    return image


def swapped(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def _has_metadata_after_pixels(png: IO[bytes]) -> bool:
    """Hops from chunk to chunk. Pillow reads such EXIF only when it decodes the image."""
    png.seek(8)
    after_pixels = False
    while len(head := png.read(8)) == 8:
        length = int.from_bytes(head[:4])
        kind = head[4:]
        after_pixels = after_pixels or kind == b"IDAT"
        start = png.read(min(length, 21))
        if after_pixels and (
            kind == b"eXIf" or start.startswith((b"Raw profile type exif", b"XML:com.adobe.xmp"))
        ):
            return True
        png.seek(length - len(start) + 4, os.SEEK_CUR)
    return False
