"""Any image to upright 8-bit RGB, the same way for training and for prediction."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from frcnn.errors import FrcnnError, first_line
from frcnn.images.deep_files import DeepFile, is_tiff, open_deep, tiff_pages
from frcnn.images.depth import PixelRange, extremes, to_eight_bit
from frcnn.images.orientation import orientation_of, swapped, upright
from frcnn.images.sizes import Sizing, fitted_size

MOST_PIXELS = 500_000_000
# These count as images, so that each is named and not skipped. Pillow would open some, as their thumbnails.
UNSUPPORTED_SUFFIXES = frozenset(
    f".{suffix}" for suffix in "arw cr2 cr3 czi dcm dng exr fits jxl lif nd2 nef orf psd raf rw2 tga".split()
)
# In these, alpha is transparency. In a TIFF or an array it is often a fourth band.
_WEB_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")
_SEE_THROUGH = "frcnn_see_through"  # in an image's `info`, which its crops inherit
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

# Pillow has one limit for the whole process, and its default is too low for surveys and slides.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


class TensorLike(Protocol):
    """A `torch.Tensor`, without importing torch."""

    def detach(self) -> Any: ...


@dataclass(frozen=True)
class TiffPage:
    """One image of a stack."""

    file: str
    index: int  # among all the file's pages


ImageLike = str | Path | bytes | IO[bytes] | Image.Image | NDArray[Any] | TensorLike | TiffPage


class TooManyPixels(FrcnnError):
    pass


class Header(NamedTuple):
    width: int  # upright
    height: int
    orientation: int
    bytes: int
    ends_properly: bool  # if not, only decoding tells whether the file is whole
    bands: int | None  # of a scientific TIFF
    pages: int


def stored_size(source: IO[bytes]) -> tuple[int, int]:
    """It decodes nothing."""
    with _as_file(source) as file:
        return (_open_deep(file) or _open(file)).size


def file_pixels(source: ImageLike) -> int | None:
    """How many a file on disk has, by its header. None for any other source."""
    if not isinstance(source, str | os.PathLike | TiffPage):
        return None
    page = source.index if isinstance(source, TiffPage) else 0
    with _as_file(source) as file:
        width, height = (_open_deep(file, page) or _open(file, page)).size
    return width * height


def read_header(source: str) -> Header:
    """It decodes nothing, but a PNG whose EXIF follows its pixels."""
    with _as_file(source) as file:
        deep = _open_deep(file)
        if deep:
            size, orientation, end_mark = deep.size, _deep_orientation(deep, file), None
        else:
            image = _open(file)
            size, orientation, end_mark = (
                image.size,
                orientation_of(image),
                _END_MARKS.get(image.format or ""),
            )
        pages = len(tiff_pages(file)) if is_tiff(file) else 1
        length = file.seek(-8, os.SEEK_END) + 8
        ends_properly = end_mark is not None and file.read().endswith(end_mark)
        bands = deep.bands if deep else None
        return Header(*swapped(size, orientation), orientation, length, ends_properly, bands, pages)


def stack_pages(path: str) -> list[TiffPage]:
    """The images of a TIFF that has several. For any other file, none."""
    with _as_file(path) as file:
        places = tiff_pages(file) if is_tiff(file) else []
    return [TiffPage(path, place) for place in places] if len(places) > 1 else []


def load_image(source: ImageLike, pixel_range: PixelRange | None = None) -> Image.Image:
    """The image at full size. It is a copy, safe to draw on."""
    return load_fitted(source, None, pixel_range)[0]


def load_fitted(
    source: ImageLike, fit: int | Sizing | None, pixel_range: PixelRange | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """The image resized to a long side or by a rule, and its upright width and height before that."""
    with opened(source, pixel_range) as image:
        return fitted(image, fit, is_callers=image is source)


def fitted(
    image: Image.Image, fit: int | Sizing | None, is_callers: bool
) -> tuple[Image.Image, tuple[int, int]]:
    """For an image from `opened`. The caller's own PIL image is left as it is."""
    orientation = orientation_of(image)
    stored = image.size
    size = stored
    if fit:
        size = fit(*stored) if callable(fit) else fitted_size(*stored, fit)
    # A JPEG can be decoded at a fraction of its size; twice the target keeps the result nearly the same.
    drafted = None if is_callers else image.draft(None, (2 * size[0], 2 * size[1]))
    image.load()
    result = as_rgb(image)
    if size != stored or (is_callers and result is image):  # else a very large image would be held twice
        result = result.resize(size, Image.Resampling.BILINEAR, drafted[1] if drafted else None)
    return upright(result, orientation), swapped(stored, orientation)


@contextmanager
def opened(source: ImageLike, pixel_range: PixelRange | None = None) -> Iterator[Image.Image]:
    """The image as stored, in 8 bits, and perhaps not yet decoded. An error in the block names its file.

    For one that had more bits, `info["extremes"]` holds its lowest and highest values.
    """
    if isinstance(source, Image.Image):
        with _naming(getattr(source, "filename", "") or "image"):
            yield _shallow(source, pixel_range)
    elif isinstance(source, str | os.PathLike | bytes | io.IOBase | TiffPage):
        page = source.index if isinstance(source, TiffPage) else 0
        with _as_file(source) as file:
            if isinstance(source, bytes | io.IOBase) and is_tiff(file) and len(tiff_pages(file)) > 1:
                raise ValueError("it is a stack of several images; give them one by one, or name its file")
            deep = _open_deep(file, page)
            if deep:
                yield _from_values(deep.read(), _deep_orientation(deep, file), pixel_range)
            else:
                yield _shallow(_open(file, page), pixel_range)
    else:
        yield _from_values(_checked_array(source), 1, pixel_range)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.info.get(_SEE_THROUGH):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    elif image.mode == "P":  # straight to RGB, a palette with transparency would warn
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def as_array(source: Any) -> NDArray[Any]:
    """A tensor has its channels first, as in torchvision, and an array has them last."""
    if not hasattr(source, "detach"):
        return np.asarray(source)
    tensor = source.detach().cpu()
    if tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16
    has_channels_first = tensor.ndim >= 3 and tensor.shape[-3] in (1, 3, 4)
    return (tensor.movedim(-3, -1) if has_channels_first else tensor).numpy()


@contextmanager
def _as_file(source: Any) -> Iterator[IO[bytes]]:
    path = source.file if isinstance(source, TiffPage) else source
    if not isinstance(path, str | os.PathLike):
        with _naming("image"):
            if isinstance(source, bytes):
                yield io.BytesIO(source)
            else:
                yield source if source.seekable() else io.BytesIO(source.read())
        return
    with _naming(path), open(path, "rb") as file:
        if os.path.splitext(path)[1].lower() in UNSUPPORTED_SUFFIXES:
            raise UnidentifiedImageError
        yield file


def _open(file: IO[bytes], page: int = 0) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        import pi_heif

        pi_heif.register_heif_opener()
        image = Image.open(file, formats=["HEIF"])
    if page:
        image.seek(page)
    _require_modest(image.size)
    return image


def _open_deep(file: IO[bytes], page: int = 0) -> DeepFile | None:
    deep = open_deep(file, page)
    if deep:
        _require_modest(deep.size)
    return deep


def _deep_orientation(deep: DeepFile, file: IO[bytes]) -> int:
    orientation = orientation_of(_open(file)) if deep.orientation is None else deep.orientation
    return orientation if 1 <= orientation <= 8 else 1


def _require_modest(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise Image.DecompressionBombError


def _shallow(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        if image.format in _WEB_FORMATS and image.has_transparency_data:
            image.info[_SEE_THROUGH] = True
        return image
    return _from_values(np.asarray(image), orientation_of(image), pixel_range)


def _from_values(values: NDArray[Any], orientation: int, pixel_range: PixelRange | None) -> Image.Image:
    if values.dtype == np.uint8:
        image = Image.fromarray(values)
    else:
        colours = values[..., :3] if values.ndim == 3 else values  # alpha has a range of its own
        own = extremes(colours)
        image = Image.fromarray(to_eight_bit(colours, own, pixel_range))
        image.info["extremes"] = own
    if orientation != 1:
        image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def _checked_array(source: Any) -> NDArray[Any]:
    array = as_array(source)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or not array.size or array.dtype.kind not in "buif":
        raise FrcnnError(
            "an image is a path, bytes, an open file, a PIL image, a tensor [3, height, width], or an array "
            f"[height, width] or [height, width, 3]; got {type(source).__name__} of shape {list(array.shape)}"
        )
    return array.astype(np.uint8) * 255 if array.dtype == np.bool_ else array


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
