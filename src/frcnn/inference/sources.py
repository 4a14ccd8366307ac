"""From what the user named to images and frames."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from frcnn.datasets import files
from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike
from frcnn.inference import video
from frcnn.inference.video import Frame
from frcnn.utils.console import counted, log


def as_list(source: object) -> Iterable[ImageLike]:
    """One source, or many."""
    return [source] if _is_single(source) else source  # type: ignore[list-item, return-value]


def is_one_image(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not (os.path.isdir(source) or _is_pattern(source) or is_video(source) or is_camera(source))
    return _is_single(source)


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and files.suffix_of(str(source)) in video.SUFFIXES


def is_camera(source: object) -> bool:
    """`camera`, `camera:1`, `camera:NAME`, or a bare number, unless a file is called so."""
    named = isinstance(source, str) and re.fullmatch(r"camera(:.+)?|\d{1,2}", source)
    return bool(named) and not os.path.exists(str(source))


def expand(sources: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """Replaces each folder and pattern by its files, in name order."""
    for source in sources:
        if _is_pattern(source):
            yield from _matches(str(source))
        elif isinstance(source, str | os.PathLike) and os.path.isdir(source):
            yield from _in_folder(str(source))
        else:
            yield source


def count_images(sources: Iterable[ImageLike]) -> int | None:
    """Images and frames, if that is known."""
    counts = []
    for source in sources:
        if is_camera(source):
            return None
        counts.append(video.frame_count(str(source)) if is_video(source) else 1)
    return sum(counts) if all(counts) else None


def with_frames(sources: Iterable[ImageLike]) -> Iterator[ImageLike | Frame | FrcnnError]:
    """Replaces each video by its frames, and the rest of a damaged one by an error."""
    for source in sources:
        try:
            yield from video.read_file(str(source)) if is_video(source) else [source]
        except FrcnnError as error:
            yield error


def _is_single(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim != 4
    return isinstance(source, str | bytes | os.PathLike | io.IOBase) or not isinstance(source, Iterable)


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
    images = list(filter(files.is_image, paths))
    videos = list(filter(is_video, paths))
    if not images and not videos:
        raise FrcnnError(f"{folder}: there are no images or videos in this folder")
    if images and videos:  # a phone keeps a clip beside each photo
        log.info(
            f"{folder}: its images are used, and not its {counted(len(videos), 'video')}; name those too"
        )
    return images or videos
