"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the upright image."""

import json
import math
import xml.etree.ElementTree as ET
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import element, name_text, numbers_at, read_json, reading, write_xml
from frcnn.datasets.formats.record import ONLY_CLASS, LabelFile, Record
from frcnn.datasets.image_index import path_in_url
from frcnn.utils.arrays import Box

TASKS = "tasks.json"
CONFIG = "label_config.xml"
SHOWN_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp"})  # by every browser

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_Task = dict[str, Any]
_Region = dict[str, Any]  # a result's `value`, with the image's size


def read(path: str) -> LabelFile | None:
    """None for a JSON file of another kind."""
    content = read_json(path)
    tasks = [content] if isinstance(content, dict) else content
    if not isinstance(tasks, list) or not tasks or not all(isinstance(task, dict) for task in tasks):
        return None
    with reading(path):
        if all("data" in task and isinstance(task["data"], dict) for task in tasks):
            return _read_tasks(path, tasks)
        if all("annotation_id" in task or "annotator" in task for task in tasks if _regions_of_row(task)):
            rows = [task for task in tasks if task.get("annotation_id") or task.get("annotator")]
            records = [_record(path, row, _regions_of_row(row)) for row in rows]
            return LabelFile(path, [], _last_of_each_task(rows, records)) if records else None
    return None


def _read_tasks(path: str, tasks: list[_Task]) -> LabelFile | None:
    """Predictions count only in a file that has not been through Label Studio, and lacks annotations."""
    is_export = any("annotations" in task or "completions" in task for task in tasks)
    if not is_export and not any("predictions" in task for task in tasks):
        return None
    records = []
    for task in tasks:
        attempts = task.get("annotations", task.get("completions")) if is_export else task.get("predictions")
        done = [own for own in attempts or [] if not own.get("was_cancelled") and not own.get("skipped")]
        if done:
            best = max(reversed(done), key=lambda own: (bool(own.get("ground_truth")), _changed_at(own)))
            records.append(_record(path, task["data"], _regions_of(best["result"])))
    if is_export:
        return LabelFile(path, [], records)
    remark = "these boxes are a model's predictions, and are used for want of an export with corrections"
    return LabelFile(path, [], records, secondary=True, remark=remark)


def _changed_at(annotation: dict[str, Any]) -> str:
    return str(annotation.get("updated_at") or annotation.get("created_at") or "")


def _regions_of(results: list[dict[str, Any]]) -> list[_Region]:
    """A shape and its label may be two results with one id."""
    regions: dict[object, _Region] = defaultdict(dict)
    for place, result in enumerate(results):
        size = {key: result[key] for key in ("original_width", "original_height") if key in result}
        region = regions[result.get("id") or place]
        region |= result.get("value", {}) | size
        region.setdefault("type", result.get("type"))
    return [region for region in regions.values() if region.keys() & {"x", "points", "rle"}]


def _regions_of_row(row: _Task) -> list[_Region]:
    """JSON-MIN has a list of regions under each control's name."""
    items = (item for value in row.values() if isinstance(value, list) for item in value)
    regions = [item for item in items if isinstance(item, dict) and "original_width" in item]
    return [region for region in regions if region.keys() & {*_LABEL_KEYS}] or regions


def _last_of_each_task(rows: list[_Task], records: list[Record]) -> list[Record]:
    in_order = sorted(zip(rows, records, strict=True), key=lambda pair: _changed_at(pair[0]))
    return list({(row.get("id"), record.image): record for row, record in in_order}.values())


def _record(path: str, data: _Task, regions: list[_Region]) -> Record:
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    image = next((text for text in texts if files.is_image(path_in_url(text))), None)
    if image is None:
        raise ValueError(f"a task names no image file: {data!r:.80}")
    record = Record(path, path_in_url(image), relative=True)
    for region in regions:
        box = _box(region)
        if box is None:
            record.skipped += (region.get("type") or "point or brush",)
            continue
        names = next((region[key] for key in _LABEL_KEYS if region.get(key)), [ONLY_CLASS])
        record.add(name_text(names[0]), box)
    return record


def _box(region: _Region) -> Box | None:
    """In fractions. A shape turns in pixels, so the image's proportions matter."""
    if "points" in region:
        xs, ys = zip(*((float(x) / 100, float(y) / 100) for x, y in region["points"]), strict=True)
        return shapes.bounds(xs, ys)
    if "height" not in region and "radiusX" not in region:
        return None
    (degrees,) = numbers_at(region, "rotation") if region.get("rotation") else (0.0,)
    across, down = numbers_at(region, "original_width", "original_height") if degrees else (1.0, 1.0)
    sides = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    percents = numbers_at(region, "x", "y", *sides)
    x, y, width, height = (
        value * side / 100 for value, side in zip(percents, (across, down) * 2, strict=True)
    )
    if "radiusX" in region:
        x1, y1, x2, y2 = shapes.ellipse(x, y, width, height, degrees)
    else:  # it turns about its top left corner
        cos = math.cos(math.radians(degrees))
        sin = math.sin(math.radians(degrees))
        x += (width * cos - height * sin) / 2
        y += (width * sin + height * cos) / 2
        x1, y1, x2, y2 = shapes.turned(shapes.from_centre(x, y, width, height), degrees)
    return x1 / across, y1 / down, x2 / across, y2 / down


def write(dataset: Dataset, folder: Path) -> None:
    """Boxes with scores or notes are predictions, which Label Studio offers for correction."""
    samples = dataset.samples()
    has_notes = any(sample.notes is not None for sample in samples)
    tasks = [_task(number, sample, dataset.classes, folder) for number, sample in enumerate(samples, 1)]
    (folder / TASKS).write_text(json.dumps(tasks))

    view = ET.Element("View")
    if has_notes:
        ET.SubElement(view, "Header", value="$note", size="5")
    ET.SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    labels = ET.SubElement(view, "RectangleLabels", name="label", toName="image")
    labels.extend(element("Label", {"value": name}) for name in dataset.classes)
    write_xml(view, folder / CONFIG)


def _task(number: int, sample: Sample, classes: list[str], folder: Path) -> _Task:
    place = quote(Path(sample.image).relative_to(folder).as_posix())
    task: _Task = {"id": number, "data": {"image": f"/data/local-files/?d={place}"}}
    if sample.labelling is Labelling.PENDING:
        return task
    results = []
    for row, (label, (x1, y1, x2, y2), kind, _) in enumerate(sample.objects()):
        if kind == Kind.CROWD:
            continue
        value = {
            "x": 100 * x1 / sample.width,
            "y": 100 * y1 / sample.height,
            "width": 100 * (x2 - x1) / sample.width,
            "height": 100 * (y2 - y1) / sample.height,
            "rotation": 0,
            "rectanglelabels": [classes[label]],
        }
        result: dict[str, Any] = {
            "id": f"box{number}-{row + 1}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": sample.width,
            "original_height": sample.height,
            "image_rotation": 0,
            "value": value,
        }
        if (score := sample.score_of(row)) is not None:
            result["score"] = score
        if note := sample.note_of(row):
            result["meta"] = {"text": [note]}
        results.append(result)

    if sample.notes is not None:
        noted = [(place, own["meta"]["text"][0]) for place, own in enumerate(results, 1) if "meta" in own]
        task["data"]["note"] = "; ".join(f"box {place}: {note}" for place, note in noted)
    if sample.scores is None:
        return task | {"annotations": [{"result": results}]}
    return task | {"predictions": [{"model_version": "frcnn", "result": results}]}
