"""What tells one image file from another, wherever the dataset lies, as a run's files store it.

Both are quick, and not exact. `duplicates.py` compares the content.
"""

import os
import zlib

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
