"""Small models, boxes and files for the tests."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.ops.matching import Truth

# On a 100x50 image, ROW is BOX.
ROW, BOX = "0 0.2 0.4 0.2 0.4\n", (10, 10, 30, 30)
QUICK = {"backbone": "test_resnet", "pretrained": False, "imgsz": 128, "epochs": 1}
QUICK_OPTIONS = ("--backbone", "test_resnet", "--no-pretrained", "--imgsz", "128", "--device", "cpu")


def tiny_model(**changes):
    spec = {
        "classes": ["a", "b", "c"],
        "preset": "small",
        "image_size": 128,
        "pixel_mean": [0.5] * 3,
        "pixel_std": [0.25] * 3,
        "backbone": "test_resnet",
        "backbone_side": None,
        "strides": [8, 16, 32],
        "channels": 16,
        "anchors": [[[2 * s, 3 * s], [3 * s, 2 * s]] for s in (8, 16, 32)],
        "pooled_size": 3,
        "head_width": 32,
        "proposals": 50,
        "proposal_nms_iou": 0.7,
        "max_detections": 20,
        "detection_nms_iou": 0.5,
    }
    torch.manual_seed(0)
    return FasterRcnn(ModelSpec(**{**spec, **changes}))


def random_boxes(*shape, field=100.0, largest=50.0):
    corner = torch.rand(*shape, 2) * field
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * largest], -1)


def truth_of(boxes_by_image, rows=None, filler=0.0):
    """Every box is an object of class 1; padding holds `filler`."""
    rows = rows or max(1, *map(len, boxes_by_image))
    boxes = torch.full((len(boxes_by_image), rows, 4), filler)
    valid = torch.zeros(boxes.shape[:2], dtype=torch.bool)
    for image, own in enumerate(boxes_by_image):
        boxes[image, : len(own)] = torch.as_tensor(own, dtype=torch.float32).view(-1, 4)
        valid[image, : len(own)] = True
    return Truth(boxes, torch.where(valid, 1, 99), valid, torch.zeros_like(valid))


def write(path, content):
    """Text, bytes, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(100, 50), **options):
    """Smooth noise that differs from path to path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(bytes(path))).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(path, **options)
    return path


def voc_xml(objects, size=(100, 50), filename="other.jpg"):
    """objects: (name, xmin, ymin, xmax, ymax), with more XML for the object as an optional sixth."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2, *more in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{body}</annotation>\n"


def coco_json(boxes_by_file, categories, size=(100, 50)):
    """boxes_by_file: {file: [(category id, x, y, width, height)]}, with more keys as an optional sixth."""
    images = [
        {"id": i, "file_name": f, "width": size[0], "height": size[1]} for i, f in enumerate(boxes_by_file)
    ]
    annotations = [
        {"image_id": i, "category_id": row[0], "bbox": list(row[1:5]), "area": row[3] * row[4], "iscrowd": 0}
        | (row[5] if row[5:] else {})
        for i, rows in enumerate(boxes_by_file.values())
        for row in rows
    ]
    return {
        "images": images,
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
    }


def contents(dataset):
    """{split: {image name: [(class, x1, y1, x2, y2)]}}, rounded."""
    return {
        split: {
            Path(sample.image).name: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box, _, _ in sample.objects()
            ]
            for sample in samples
        }
        for split, samples in dataset.splits.items()
    }


def reported(dataset):
    """Each problem as `file name: message`, one a line."""
    return "\n".join(f"{Path(problem.file).name}: {problem.message}" for problem in dataset.problems)


def yolo_pair(root, image, label=None, row=ROW):
    """Writes an image and its label file, which is in the matching `labels` folder unless given."""
    write_image(root / image)
    return write(root / (label or Path(image.replace("images", "labels")).with_suffix(".txt")), row)
