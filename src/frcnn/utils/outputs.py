"""Places for results. Nothing that exists is overwritten."""

import csv
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from frcnn.errors import FrcnnError
from frcnn.utils.own_output import mark_file


def _numbered(path: Path, stem: str, suffix: str) -> Iterator[Path]:
    return (path if number == 1 else path.with_name(f"{stem}-{number}{suffix}") for number in count(1))


def output_folder(chosen: str | Path | None, kind: str) -> Path:
    """Makes the folder that the user chose, or else the first free one of `runs/kind`, `runs/kind-2`, ..."""
    for folder in [Path(chosen).expanduser()] if chosen else _numbered(Path("runs", kind), kind, ""):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    if not folder.is_dir():
        raise FrcnnError(f"{folder}: this is a file, where a folder for the results is needed")
    return folder


def unused_file(path: Path) -> Path:
    """`a.jpg`, or else `a-2.jpg`, and so on."""
    return next(candidate for candidate in _numbered(path, path.stem, path.suffix) if not candidate.exists())


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Gives an unused name to write. The file is then marked, so that it is never read as data."""
    path = unused_file(path)
    try:
        yield path
    finally:
        if path.exists():
            mark_file(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then becomes `path` in one step: a kill or a power cut leaves no half."""
    # A folder, because a writer may add a temporary file of its own.
    staging = path.with_name(f".{path.name}.partial")
    staging.mkdir(exist_ok=True)
    try:
        yield staging / path.name
        with (staging / path.name).open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(staging / path.name, path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        json.dump(content, file, indent=2, ensure_ascii=False, default=str)
        file.write("\n")


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with csv_writer(path) as write:
        for row in rows:
            write(row)


@contextmanager
def csv_writer(path: Path) -> Iterator[Callable[[Sequence[Any]], object]]:
    """Gives a function that writes a row."""
    # The mark at the start tells Excel that the file is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return round(value, 4) if isinstance(value, float) else value


def require_new(path: Path) -> None:
    if path.exists():
        raise FrcnnError(f"{path}: it exists, and nothing is overwritten; choose another name")
