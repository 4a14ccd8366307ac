"""What DATA may be besides a path: sets joined with `+`, the names of VOC's sets, and zip files."""

import atexit
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from glob import glob
from lzma import LZMAError
from typing import NamedTuple

from frcnn.errors import FrcnnError, first_line

_VOC_NAME = re.compile(r"voc_(\d{4})_(\w+)")
_ALWAYS_UNPACKED = 500_000_000  # bytes
_MOST_EXPANSION = 200  # times the archive's size


class Source(NamedTuple):
    name: str  # as the user wrote it
    path: str  # absolute, but not resolved: labels lie beside a link, not beside its target
    image_list: str | None = None  # the only images to take


def parse_sources(data: str) -> list[Source]:
    """A `+` joins two sets unless it is part of a name that exists."""
    pieces = data.split("+")
    sources: list[Source] = []
    beside = None
    while pieces:
        tries = ((end, _find("+".join(pieces[:end]), beside)) for end in range(len(pieces), 0, -1))
        end, source = next((found for found in tries if found[1]), (0, None))
        if source is None:
            raise FrcnnError(f"{'+'.join(pieces)}: no such file or folder")
        sources.append(source)
        beside = os.path.dirname(source.path)
        del pieces[:end]
    return sources


def absolute(data: str) -> str:
    """The same DATA from any working folder."""
    return "+".join(absolute_parts(data))


def absolute_parts(data: str) -> list[str]:
    return [
        os.path.join(os.path.dirname(path), os.path.basename(name)) if image_list else path
        for name, path, image_list in parse_sources(data)
    ]


def _find(name: str, beside: str | None) -> Source | None:
    path = os.path.abspath(os.path.expanduser(name))
    if name and os.path.exists(path):
        return Source(name, path)
    voc = _VOC_NAME.fullmatch(os.path.basename(name))
    if voc is None:
        return None
    year, split = voc.groups()
    for base in filter(None, [None if os.path.dirname(name) else beside, os.path.dirname(path)]):
        for pattern in (".", "VOCdevkit*", "data/VOCdevkit*", "../VOCdevkit*"):
            for found in sorted(glob(f"{pattern}/VOC{year}/ImageSets/Main/{split}.txt", root_dir=base)):
                image_list = os.path.normpath(os.path.join(base, found))
                return Source(name, os.path.normpath(os.path.join(image_list, "../../..")), image_list)
    raise FrcnnError(
        f"{name}: no VOCdevkit at {os.path.dirname(path)} holds VOC{year}/ImageSets/Main/{split}.txt"
    )


def unpack(archive: str) -> str:
    """Extracts a zip file to a temporary folder, which is removed when the program ends."""
    folder = tempfile.mkdtemp(prefix="frcnn-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as content:
            needed = sum(member.file_size for member in content.infolist())
            _require_harmless(content.infolist())
            if needed > max(_ALWAYS_UNPACKED, _MOST_EXPANSION * os.path.getsize(archive)):
                raise ValueError(
                    f"it expands over {_MOST_EXPANSION} times, to {needed / 1e9:.1f} GB; if that is right, "
                    "unpack it yourself and name the folder"
                )
            if needed > shutil.disk_usage(folder).free:
                raise OSError(
                    f"it needs {needed / 1e9:.1f} GB, more than is free in {os.path.dirname(folder)}"
                )
            content.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError, ValueError, LZMAError) as error:
        raise FrcnnError(f"{archive}: cannot unpack it: {first_line(error)}") from None
    return folder


def _require_harmless(members: list[zipfile.ZipInfo]) -> None:
    for member in members:
        if re.search(r"^[A-Za-z]:[/\\]|(^|[/\\])\.\.([/\\]|$)", member.filename):
            raise ValueError(f"{member.filename!r:.80} would lie outside its folder")
        # Python expands such a member in memory, whatever size it states.
        if member.compress_type == zipfile.ZIP_BZIP2:
            raise ValueError("it is compressed with BZip2; unpack it yourself and name the folder")
