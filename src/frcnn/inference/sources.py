"""From what the user named to images and frames."""

import glob
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from PIL import Image

from frcnn.datasets import files
from frcnn.errors import FrcnnError, first_line
from frcnn.images.decoding import ImageLike, TiffPage, as_array, stack_pages
from frcnn.inference import video
from frcnn.inference.network_stream import is_address, read_stream
from frcnn.inference.video import Frame
from frcnn.utils.console import counted, log


def as_list(source: Any) -> Iterable[ImageLike | FrcnnError]:
    """One source, or many."""
    if _is_single(source):
        return [bytes(source) if isinstance(source, bytearray | memoryview) else source]
    if isinstance(source, Sequence | np.ndarray) or hasattr(source, "detach"):
        return source
    return map(_snapshot, source)


def _snapshot(item: Any) -> ImageLike | FrcnnError:
    """Images are read ahead, and by then a generator may have refilled its buffer or closed its file."""
    try:
        if isinstance(item, Image.Image):
            item.load()
            return item.copy()
        if isinstance(item, io.IOBase):
            if item.seekable():
                item.seek(0)
            return item.read()
    except (OSError, ValueError, SyntaxError) as error:
        return FrcnnError(f"image: cannot read the image: {first_line(error)}")
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    return as_array(item).copy() if hasattr(item, "ndim") else item


def is_one_image(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        is_many = os.path.isdir(source) or _is_pattern(source) or is_video(source) or is_live(source)
        return not is_many and not _pages(source)
    return _is_single(source)


def _pages(source: object) -> list[TiffPage]:
    """Of a TIFF stack. A file that cannot be read has none, and is reported when its turn comes."""
    if isinstance(source, str | os.PathLike) and files.suffix_of(str(source)) in (".tif", ".tiff"):
        with suppress(FrcnnError):
            return stack_pages(str(source))
    return []


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and files.suffix_of(str(source)) in video.SUFFIXES


def is_camera(source: object) -> bool:
    """`camera`, `camera:1`, `camera:NAME`, or a bare number, unless a file is called so."""
    named = isinstance(source, str) and re.fullmatch(r"camera(:.+)?|\d{1,2}", source)
    return bool(named) and not os.path.exists(str(source))


def is_live(source: object) -> bool:
    return is_camera(source) or is_address(source)


def live_frames(source: str, stride: int) -> Iterator[Frame]:
    return read_stream(source, stride) if is_address(source) else video.read_camera(source, stride)


def expand[Source](sources: Iterable[Source]) -> Iterator[Source | str]:
    """Replaces each folder and pattern by its files, in name order."""
    for source in sources:
        if _is_pattern(source) and not is_address(source):
            yield from _matches(str(source))
        elif isinstance(source, str | os.PathLike) and os.path.isdir(source):
            yield from _in_folder(str(source))
        else:
            yield source


def count_images(sources: Iterable[ImageLike], stride: int = 1) -> int | None:
    """Images and frames, if that is known."""
    counts = []
    for source in sources:
        if is_live(source):
            return None
        frames = video.frame_count(str(source)) if is_video(source) else len(_pages(source)) or 1
        counts.append(math.ceil(frames / stride))
    return sum(counts) if all(counts) else None


def with_frames(
    sources: Iterable[ImageLike | FrcnnError], stride: int = 1
) -> Iterator[ImageLike | Frame | FrcnnError]:
    """Replaces each video and each stack by its images, and the rest of a damaged video by an error."""
    for source in sources:
        try:
            if is_video(source):
                yield from video.read_file(str(source), stride)
            elif pages := _pages(source):
                yield from pages[::stride]
            else:
                yield source
        except FrcnnError as error:
            yield error


def _is_single(source: object) -> bool:
    if isinstance(source, str | bytes | bytearray | memoryview | os.PathLike | io.IOBase):
        return True
    if isinstance(source, np.ndarray) or hasattr(source, "detach"):
        return cast(Any, source).ndim != 4
    return not isinstance(source, Iterable)


def _is_pattern(source: object) -> bool:
    named = isinstance(source, str | os.PathLike)
    return named and any(mark in str(source) for mark in "*?[") and not os.path.exists(str(source))


def _matches(pattern: str) -> list[str]:
    paths = sorted(glob.glob(os.path.expanduser(pattern), recursive=True))
    found = [path for path in paths if files.is_image(path) or is_video(path)]
    found = found or [
        file for path in paths if os.path.isdir(path) for file in files.walk(path) if files.is_image(file)
    ]
    if not found:
        raise FrcnnError(f"{pattern}: no image or video matches this")
    return list(dict.fromkeys(found))


def _in_folder(folder: str) -> list[str]:
    paths = list(files.walk(folder))
    images = files.images_among(paths)
    videos = list(filter(is_video, paths))
    if not images and not videos:
        raise FrcnnError(f"{folder}: there are no images or videos in this folder")
    if images and videos:  # a phone keeps a clip beside each photo
        log.info(
            f"{folder}: its images are used, and not its {counted(len(videos), 'video')}; name those too"
        )
    return images or videos
