"""Checked by mypy, and never run. An ignore that is not needed is an error, so each marks a rejected call."""

from pathlib import Path
from typing import assert_type

import numpy as np
from torch import nn

import frcnn
from frcnn import Detections, Detector


def accepted(detector: Detector) -> nn.Module:
    run = detector.train("x", epochs=3, time="10m", out=Path("runs/x"), flip=False, callbacks=[print])
    assert_type(run.scores.AP, float)
    assert_type(detector.val("x", split="test", nms=0.4).AP50, float)
    assert_type(detector.predict(np.zeros((9, 9, 3)), conf=0.3), Detections)
    assert_type(detector.predict(["a.jpg", "b.jpg"], tile=0), list[Detections])
    assert_type(detector.export(to="onnx", out="x.onnx", int8=True, samples="photos"), Path)
    return detector.model


def rejected(detector: Detector) -> None:
    detector.train("x", epoch="three")  # type: ignore[call-arg]
    detector.train("x", epochs="three")  # type: ignore[arg-type]
    detector.val("x", epochs=5)  # type: ignore[call-arg]
    detector.predict("a.jpg", confidence=0.5)  # type: ignore[call-overload]
    detector.stream("a.mp4", iou=0.5)  # type: ignore[call-arg]
    detector.serve(port="80")  # type: ignore[arg-type]
    frcnn.anchors("x", count="nine")  # type: ignore[arg-type]
