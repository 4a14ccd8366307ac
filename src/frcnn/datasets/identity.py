"""What tells one image file from another, wherever the dataset lies. The more exact, the more is read."""

import hashlib
import os
import zlib
from collections import defaultdict

_SAMPLED_BYTES = 4096


def name_and_length(image: str) -> tuple[str, int]:
    """Reads nothing. `split.json` stores this."""
    return os.path.basename(image), os.path.getsize(image)


def sampled_checksum(image: str) -> int:
    """Of the length and the middle, since reading a large set whole takes minutes. Checkpoints store this."""
    with open(image, "rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - _SAMPLED_BYTES) // 2)
        return zlib.crc32(file.read(_SAMPLED_BYTES), length)


def content_keys(images: list[str]) -> dict[str, object]:
    """A key for each file, equal for byte-identical files. Only files of equal length are read."""
    by_length = defaultdict(list)
    for image in dict.fromkeys(images):
        by_length[os.path.getsize(image)].append(image)
    return {
        image: _digest(image) if len(alike) > 1 else length
        for length, alike in by_length.items()
        for image in alike
    }


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).digest()
