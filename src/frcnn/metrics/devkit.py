"""Detections as the Pascal VOC devkit reads them."""

import re
from pathlib import Path

from frcnn.datasets import files
from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.utils.own_output import mark_file


def devkit_files(folder: Path, split: str, classes: list[str]) -> list[Path]:
    """A file for each class. None of them may exist."""
    safe = [re.sub(r"[^\w.-]", "_", name) for name in classes]
    clashing = len({name.casefold() for name in safe}) < len(safe)
    endings = [f"{name}_{label}" if clashing else name for label, name in enumerate(safe)]
    paths = [folder.expanduser() / f"comp4_det_{split}_{ending}.txt" for ending in endings]
    for path in filter(Path.exists, paths):
        raise FrcnnError(f"{path}: it exists already, and is kept; choose another folder")
    return paths


def write_devkit(paths: list[Path], found: list[Detections]) -> None:
    """Rows of `image score xmin ymin xmax ymax`, counting pixels from 1 with both ends included."""
    rows: list[list[str]] = [[] for _ in paths]
    for detections in found:
        image = files.stem_of(detections.image or "")
        for label, score, (x1, y1, x2, y2) in zip(
            detections.labels, detections.scores, detections.boxes, strict=True
        ):
            rows[label].append(f"{image} {score:.6f} {x1 + 1:.2f} {y1 + 1:.2f} {x2:.2f} {y2:.2f}\n")
    for path, lines in zip(paths, rows, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines), "utf-8")
        mark_file(path)
