"""Shows what a region proposal network is taught: which anchors are positive, and what they should become."""

from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from frcnn.datasets.dataset import Kind, Sample
from frcnn.images.decoding import load_fitted
from frcnn.images.drawing import sheet
from frcnn.images.resizing import ResizeRule
from frcnn.ops.anchors import AnchorGrid, anchor_grid
from frcnn.ops.boxes import BoxCoder
from frcnn.ops.matching import match_anchors, match_boxes
from frcnn.report.dataset_images import varied_samples
from frcnn.training.loader import pad_targets
from frcnn.utils.arrays import Floats
from frcnn.utils.outputs import new_file, output_folder

# One map, with the thresholds of a single-map RPN.
STRIDE = 16
POSITIVE_IOU = 0.5
NEGATIVE_IOU = 0.1
_PANEL_SIDE = 640
_CODER = BoxCoder(1, 1)


def choose_samples(samples: list[Sample]) -> list[Sample]:
    return varied_samples([sample for sample in samples if sample.has_objects], 4)


def draw_targets(samples: list[Sample], shapes: Floats, rule: ResizeRule, out: Path) -> None:
    folder = output_folder(out, "anchors")
    for sample in samples:
        image_size = max(rule.size(sample.width, sample.height))
        with new_file(folder / f"anchors-{Path(sample.cut_from or sample.image).stem}.jpg") as path:
            _panels(sample, shapes, image_size).save(path, quality=92)


def anchor_targets(sample: Sample, shapes: Floats, image_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """In the original's pixels: positive anchors [P, 4], negative ones [N, 4], and decoded targets [P, 4]."""
    scale = image_size / max(sample.width, sample.height)
    rows, columns = (-int(-side * scale // STRIDE) for side in (sample.height, sample.width))
    grid = anchor_grid(torch.from_numpy(shapes), (columns * STRIDE, rows * STRIDE), (columns, rows))
    grid = AnchorGrid(*(part / scale for part in grid))
    targets = pad_targets([(sample.boxes, sample.labels, sample.kinds != Kind.PLAIN)])
    anchors = grid.boxes()
    overlaps = match_anchors([grid], targets)
    positives = anchors[overlaps.positive(POSITIVE_IOU)[0]]
    objects = targets.boxes[0, match_boxes(positives[None], targets)[1][0]]
    deltas = _CODER.encode(objects, positives)
    return positives, anchors[overlaps.negative(NEGATIVE_IOU)[0]], _CODER.decode(deltas, positives)


def _panels(sample: Sample, shapes: Floats, image_size: int) -> Image.Image:
    image, _ = load_fitted(sample.image, _PANEL_SIDE)
    positives, negatives, decoded = anchor_targets(sample, shapes, image_size)
    panels = []
    for boxes, colour, width in ((sample.boxes, "yellow", 2), (positives, "lime", 1), (decoded, "cyan", 2)):
        panels.append(image.copy())
        for box in (boxes * (image.width / sample.width)).tolist():
            ImageDraw.Draw(panels[-1]).rectangle(box, outline=colour, width=width)
    for anchors, colour in ((negatives, "red"), (positives, "lime")):
        centres = (anchors[:, :2] + anchors[:, 2:]) * (image.width / sample.width / 2)
        for centre in centres.round().unique(dim=0).tolist():
            ImageDraw.Draw(panels[1]).circle(centre, 2, colour)
    titles = [
        "Labels",
        f"{len(positives)} positive (green), {len(negatives)} negative (red)",
        "Decoded from the targets",
    ]
    return sheet(panels, columns=3, titles=titles)
