"""Files that Pillow cannot open, or opens with bits or bands lost: scientific TIFF, and 16-bit colour PNG."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START = b"\x89PNG"
_MIN_IS_WHITE, _MIN_IS_BLACK, _PALETTE = 0, 1, 3
_ALPHA = (1, 2)


class DeepFile(NamedTuple):
    size: tuple[int, int]  # width and height, as stored
    orientation: int | None  # None if Pillow must be asked
    bands: int  # without alpha
    read: Callable[[], NDArray[Any]]  # gives [H, W] or [H, W, 3]


def is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in _TIFF_STARTS


def tiff_pages(file: IO[bytes]) -> list[int]:
    """The places of its images among its pages, of which others may be thumbnails and masks."""
    with _opened_tiff(file) as tiff:
        return [place for place, page in enumerate(tiff.pages) if not (page.is_reduced or page.is_mask)] or [
            0
        ]


def open_deep(file: IO[bytes], page: int = 0) -> DeepFile | None:
    """None for a file that Pillow reads whole. Nothing is decoded yet."""
    file.seek(0)
    start = file.read(26)
    if start[:4] in _TIFF_STARTS:
        return _deep_tiff(file, page)
    has_16_bit_bands = start[:4] == _PNG_START and start[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")
    if not has_16_bit_bands:
        return None
    bands = 1 if start[25] == 4 else 3

    def read() -> NDArray[Any]:
        import imagecodecs

        file.seek(0)
        with _as_value_error():
            return _grey_or_rgb(imagecodecs.png_decode(file.read())[..., :bands])

    return DeepFile((int.from_bytes(start[16:20]), int.from_bytes(start[20:24])), None, bands, read)


def _deep_tiff(file: IO[bytes], place: int) -> DeepFile | None:
    with _opened_tiff(file) as tiff:
        page = tiff.pages[place]
        is_grey = page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK)
        is_ordinary = page.dtype in (np.uint8, np.bool_) and page.samplesperpixel <= (1 if is_grey else 4)
        if is_ordinary or page.photometric == _PALETTE:
            return None
        bands = page.samplesperpixel - sum(extra in _ALPHA for extra in page.extrasamples)
        orientation = int(page.tags.valueof("Orientation", 1))

    def read() -> NDArray[Any]:
        with _opened_tiff(file) as tiff:
            page = tiff.pages[place]
            # [bands stored apart, depth, H, W, bands stored together], of which one kind has length 1.
            planes = page.asarray().reshape(page.shaped)[:, 0]
            values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
            if page.photometric == _MIN_IS_WHITE and values.dtype.kind == "u":
                values = (2**page.bitspersample - 1) - values
            return _grey_or_rgb(values[..., :bands])

    return DeepFile((page.imagewidth, page.imagelength), orientation, bands, read)


def _grey_or_rgb(values: NDArray[Any]) -> NDArray[Any]:
    """[H, W, bands] -> the first three bands. Of two, the second is shown as green and blue."""
    bands = values.shape[2]
    if bands == 1:
        return values[..., 0]
    return values[..., [0, 1, 1]] if bands == 2 else values[..., :3]


@contextmanager
def _opened_tiff(file: IO[bytes]) -> Iterator[Any]:
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised
    file.seek(0)
    with _as_value_error(), tifffile.TiffFile(file, name="image") as tiff:
        yield tiff


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each codec raises its own
        raise ValueError(error) from error
