"""Any image to upright 8-bit RGB, the same way for training and for prediction."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from frcnn.errors import FrcnnError, first_line
from frcnn.images.sizes import Sizing, fitted_size

ImageLike = str | Path | IO[bytes] | Image.Image | NDArray[Any]

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
MOST_PIXELS = 500_000_000

# Pillow has one limit for the whole process, and its default is too low for surveys and slides.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
# Damaged EXIF is common and harmless: the image is then taken as stored.
warnings.filterwarnings("ignore", ".*(EXIF data|Truncated File Read)", UserWarning, "PIL")


class TooManyPixels(FrcnnError):
    pass


class Header(NamedTuple):
    width: int  # upright
    height: int
    orientation: int  # EXIF's, 1 to 8; from 5 on, the stored sides are swapped
    bytes: int
    ends_properly: bool  # if not, only decoding tells whether the file is whole


def read_header(path: str) -> Header:
    with _naming(path), open(path, "rb") as file:
        image = _open(file)
        orientation = orientation_of(image)
        end_mark = _END_MARKS.get(image.format or "")
        length = file.seek(-8, os.SEEK_END) + 8
        ends_properly = end_mark is not None and file.read().endswith(end_mark)
        return Header(*swapped(image.size, orientation), orientation, length, ends_properly)


def load_image(source: ImageLike) -> Image.Image:
    """The image at full size. It is a copy, safe to draw on."""
    return load_fitted(source, None)[0]


def load_fitted(source: ImageLike, fit: int | Sizing | None) -> tuple[Image.Image, tuple[int, int]]:
    """The image resized to a long side or by a rule, and its upright width and height before that."""
    with opened(source) as image:
        orientation = orientation_of(image)
        stored = image.size
        size = stored
        if fit:
            size = fit(*stored) if callable(fit) else fitted_size(*stored, fit)
        # A JPEG can be decoded at a fraction of its size; twice the target keeps the result nearly the same.
        drafted = image.draft(None, (2 * size[0], 2 * size[1])) if image is not source else None
        image.load()
        result = as_rgb(image)
        if result is source or size != stored:  # else a very large image would be held twice
            result = result.resize(size, Image.Resampling.BILINEAR, drafted[1] if drafted else None)
    return upright(result, orientation), swapped(stored, orientation)


@contextmanager
def opened(source: ImageLike) -> Iterator[Image.Image]:
    """The image as stored, and perhaps not yet decoded. An error in the block names its file."""
    if isinstance(source, str | os.PathLike):
        with _naming(source), open(source, "rb") as file:
            yield _open(file)
    elif isinstance(source, io.IOBase):
        with _naming("image"):
            yield _open(source)
    elif isinstance(source, Image.Image):
        with _naming(getattr(source, "filename", "") or "image"):
            yield source
    else:
        yield _from_array(source)


def _open(file: Any) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    return image


def upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation in _UPRIGHTING:
        image = image.transpose(_UPRIGHTING[orientation])
    # A kept orientation would turn it again. Pillow needs the timestamp to read a WebP's pixels.
    image.info = {key: value for key, value in image.info.items() if key == "timestamp"}
    return image


def orientation_of(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # The base method, because PNG's own decodes the whole image first.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged EXIF raises many types
        return 1
    return value if isinstance(value, int) and value in _UPRIGHTING else 1


def swapped(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bit(np.asarray(image), sixteen_bit=image.mode != "F"))
    elif image.mode == "P":  # straight to RGB, a palette with transparency would warn
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(values: NDArray[Any], sixteen_bit: bool) -> NDArray[np.uint8]:
    """Scales to 0..255 from 16 bits, or else from the smallest usual range that holds the values."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
    peak = float(values.max())
    ranges = (65535,) if sixteen_bit else (1, 255, 65535)
    white = next((top for top in ranges if peak <= top), peak)
    return (values * (255 / white)).round().astype(np.uint8)


def _from_array(source: Any) -> Image.Image:
    array = np.asarray(source)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or not array.size or array.dtype.kind not in "buif":
        raise FrcnnError(
            "an image is a path, an open file, a PIL image, or an array of shape [height, width] or "
            f"[height, width, 3]; got {type(source).__name__} of shape {list(array.shape)}"
        )
    return Image.fromarray(array if array.dtype == np.uint8 else _eight_bit(array, array.dtype == np.uint16))


@contextmanager
def _naming(path: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise FrcnnError(f"{path}: not an image, or one of an unsupported type") from None
    except Image.DecompressionBombError:
        raise TooManyPixels(f"{path}: the image has over {MOST_PIXELS:,} pixels; cut it into parts") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise FrcnnError(f"{path}: cannot read the image: {first_line(error)}") from error
