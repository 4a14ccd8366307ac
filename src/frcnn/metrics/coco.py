"""COCO's metrics, from faster-coco-eval."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Kind, Sample
from frcnn.detections import Detections
from frcnn.utils.arrays import Floats


class CocoCurves(NamedTuple):
    """-1 marks a class and size without objects. Sizes are all, small, medium and large."""

    precision: NDArray[np.float64]  # [10 IoUs, 101 recalls, K, 4 sizes], at `max_detections`
    recall: dict[int, NDArray[np.float64]]  # for each number of detections: [10 IoUs, K], all sizes
    max_detections: int


def evaluate(samples: list[Sample], found: list[Detections], class_count: int) -> CocoCurves:
    from faster_coco_eval import COCO, COCOeval_faster

    def as_coco(entries: list[dict[str, Any]]) -> Any:
        for number, entry in enumerate(entries, 1):
            entry["id"] = number
        images, categories = ([{"id": i} for i in range(count)] for count in (len(samples), class_count))
        return COCO(
            {"images": images, "categories": categories, "annotations": entries}, print_function=_silent
        )

    truths = []
    results = []
    for image, (sample, detections) in enumerate(zip(samples, found, strict=True)):
        # The evaluator ignores an object whose area is in no size range, yet matches it like any other.
        areas = np.where(sample.kinds == Kind.DIFFICULT, -1, sample.areas).tolist()
        rows = zip(_corner_and_size(sample.boxes), sample.labels.tolist(), areas, sample.kinds, strict=True)
        truths += [
            {
                "image_id": image,
                "category_id": label,
                "bbox": box,
                "area": area,
                "iscrowd": int(k == Kind.CROWD),
            }
            for box, label, area, k in rows
        ]
        scored = zip(
            _corner_and_size(detections.boxes),
            detections.labels.tolist(),
            detections.scores.tolist(),
            strict=True,
        )
        results += [
            {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": score}
            for box, label, score in scored
        ]

    # COCO stops at 100 detections of a class in an image, which would cap the score of a denser set.
    densest = max(int(np.bincount(sample.labels, minlength=1).max()) for sample in samples)
    limit = 100 if densest <= 100 else 2 * densest
    evaluator = COCOeval_faster(as_coco(truths), as_coco(results), "bbox", print_function=_silent)
    evaluator.params.maxDets = limits = sorted({1, 10, 100, limit})
    evaluator.evaluate()
    evaluator.accumulate()
    recall = {count: evaluator.eval["recall"][:, :, 0, place] for place, count in enumerate(limits)}
    return CocoCurves(evaluator.eval["precision"][..., -1], recall, limit)


def _corner_and_size(boxes: Floats) -> list[list[float]]:
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(float) - boxes[:, :2]]).tolist()


def _silent(*_: object) -> None:
    pass
