"""Tells frcnn's own output from the user's data, when the two lie in one folder."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

# In a dataset that frcnn wrote, which is skipped whole. Releases up to 0.3.0 put an empty one in every
# folder of results, and in `runs`.
FOLDER_MARK = ".frcnn"
# Lists single files, each with its length, so that a later file of the user's with that name is not hidden.
FILE_LIST = ".frcnn-files"
_DEFAULT_FOLDER = re.compile(r"(train|predict|labels|demo)(-[0-9a-f]+)?")


def mark_dataset(folder: Path) -> None:
    (folder / FOLDER_MARK).write_text("frcnn wrote this dataset, and skips it inside another one.\n")


def mark_file(path: Path) -> None:
    with (path.parent / FILE_LIST).open("a") as file:
        print(json.dumps([path.name, path.stat().st_size]), file=file)


def is_own_dataset(folder: str) -> bool:
    mark = os.path.join(folder, FOLDER_MARK)
    return os.path.exists(mark) and os.path.getsize(mark) > 0


def is_own_folder(folder: str) -> bool:
    parent, name = os.path.split(folder)
    if name == "runs":  # it may be the user's, with frcnn's folders among theirs
        return is_own_dataset(folder)
    in_marked_runs = os.path.basename(parent) == "runs" and os.path.exists(os.path.join(parent, FOLDER_MARK))
    return os.path.exists(os.path.join(folder, FOLDER_MARK)) or (
        in_marked_runs and bool(_DEFAULT_FOLDER.fullmatch(name))
    )


def own_files(folder: str) -> set[str]:
    """The names of those that frcnn wrote there, and that are unchanged."""
    names = set()
    with open(os.path.join(folder, FILE_LIST), "rb") as file:
        for line in file:
            with suppress(OSError, ValueError, TypeError):  # the file is gone, or the line was cut off
                name, length = json.loads(line)
                if os.path.getsize(os.path.join(folder, name)) == length:
                    names.add(name)
    return names
