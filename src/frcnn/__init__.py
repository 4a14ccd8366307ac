"""Faster R-CNN for your own labelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frcnn.collector import collector_paused
from frcnn.errors import FrcnnError

if TYPE_CHECKING:
    from frcnn.data.check import check
    from frcnn.data.convert import convert, save_labels
    from frcnn.detector import Detector
    from frcnn.metrics.results_file import score_results
    from frcnn.metrics.scores import Scores
    from frcnn.report.anchor_fit import anchors
    from frcnn.structures import Detections
    from frcnn.training.run_folder import Run
    from frcnn.weights.importing import import_model

__version__ = "0.3.0"
__all__ = [
    "Detections",
    "Detector",
    "FrcnnError",
    "Run",
    "Scores",
    "anchors",
    "check",
    "convert",
    "import_model",
    "save_labels",
    "score_results",
]

# Imported on first use: torch takes seconds to load, and `frcnn --help` does not need it.
_HOMES = {
    "Detections": "frcnn.structures",
    "Detector": "frcnn.detector",
    "Run": "frcnn.training.run_folder",
    "Scores": "frcnn.metrics.scores",
    "anchors": "frcnn.report.anchor_fit",
    "check": "frcnn.data.check",
    "convert": "frcnn.data.convert",
    "import_model": "frcnn.weights.importing",
    "save_labels": "frcnn.data.convert",
    "score_results": "frcnn.metrics.results_file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'frcnn' has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(_HOMES[name]), name)
