"""From what the user named to image files."""

import os
from collections.abc import Iterable, Iterator

from frcnn.data import files
from frcnn.errors import FrcnnError
from frcnn.structures import ImageLike


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def expand(sources: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """Replaces each folder by the images under it, in name order."""
    for source in sources:
        if not is_folder(source):
            yield source
        elif images := list(filter(files.is_image, files.walk(str(source)))):
            yield from images
        else:
            raise FrcnnError(f"{source}: there are no images in this folder")
