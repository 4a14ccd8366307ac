"""Faster R-CNN for your own labelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frcnn.errors import FrcnnError
from frcnn.utils.gc import gc_paused
from frcnn.utils.openmp import sleep_when_idle

if TYPE_CHECKING:
    from frcnn.datasets.writing import convert
    from frcnn.detections import Detections
    from frcnn.detector import Detector, compare
    from frcnn.inference.counts_file import save_counts
    from frcnn.inference.saving import save_crops, save_labels
    from frcnn.inference.tracking import count_objects
    from frcnn.labelling.batch import LabellingBatch
    from frcnn.metrics.comparison import Comparison
    from frcnn.metrics.results_file import score_results
    from frcnn.metrics.scores import Scores
    from frcnn.report.anchor_fit import anchors
    from frcnn.report.check import check
    from frcnn.training.run_folder import Run
    from frcnn.weights.importing import import_model

sleep_when_idle()

__version__ = "0.4.0"
__all__ = [
    "Comparison",
    "Detections",
    "Detector",
    "FrcnnError",
    "LabellingBatch",
    "Run",
    "Scores",
    "anchors",
    "check",
    "compare",
    "convert",
    "count_objects",
    "import_model",
    "save_counts",
    "save_crops",
    "save_labels",
    "score_results",
]

# Imported on first use: torch takes seconds to load, and `frcnn --help` does not need it.
_HOMES = {
    "Comparison": "frcnn.metrics.comparison",
    "Detections": "frcnn.detections",
    "Detector": "frcnn.detector",
    "LabellingBatch": "frcnn.labelling.batch",
    "Run": "frcnn.training.run_folder",
    "Scores": "frcnn.metrics.scores",
    "anchors": "frcnn.report.anchor_fit",
    "check": "frcnn.report.check",
    "compare": "frcnn.detector",
    "convert": "frcnn.datasets.writing",
    "count_objects": "frcnn.inference.tracking",
    "import_model": "frcnn.weights.importing",
    "save_counts": "frcnn.inference.counts_file",
    "save_crops": "frcnn.inference.saving",
    "save_labels": "frcnn.inference.saving",
    "score_results": "frcnn.metrics.results_file",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'frcnn' has no attribute {name!r}")
    with gc_paused():
        return getattr(import_module(_HOMES[name]), name)
