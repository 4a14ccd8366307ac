"""Exports on the CPU, from an array to final boxes."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
from timing import seconds, show

from frcnn import Detector
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.writing import write_dataset
from frcnn.images.decoding import load_image
from frcnn.inference.preprocess import prepare_image
from frcnn.utils.extras import needing
from frcnn.weights.model_file import load_model

_FORMS = [
    ("ONNX", "onnx", False),
    ("OpenVINO", "openvino", False),
    ("ONNX, int8", "onnx", True),
    ("OpenVINO, int8", "openvino", True),
]


def times(model, pixels, folder):
    """Each form's name and seconds. The check is left out: these models know too little for int8's."""
    with needing("openvino", "this part"):
        from frcnn.export.onnx_network import network_graph
        from frcnn.export.quantization import int8_graph
        from frcnn.export.to_onnx import framed
        from frcnn.export.to_openvino import write_openvino

    logging.disable(logging.WARNING)
    samples = [prepare_image(model.spec.resize_rule, pixels)]
    for name, runtime, int8 in _FORMS:
        network = int8_graph(model, iter(samples), runtime, folder) if int8 else network_graph(model)
        whole = framed(network, model.spec)
        if runtime == "onnx":
            path = folder / f"{name}.onnx"
            path.write_bytes(whole.SerializeToString())
        else:
            path = folder / f"{name}.xml"
            write_openvino(whole, path)
        yield name, seconds(partial(Detector(path).predict, pixels, conf=0.05), warm_up=2, rounds=15)


def small(args, folder):
    dataset = load_dataset(args.data)
    few = dataset.splits["train"][:8]
    write_dataset(
        replace(dataset, splits={"train": few, "val": dataset.splits["train"][-4:]}), "coco", folder / "data"
    )
    detector = Detector("small", "cpu")
    run = detector.train(folder / "data", out=folder / "run", imgsz=512, epochs=3, pretrained=args.pretrained)
    pixels = np.asarray(load_image(few[0].image).resize((512, 512)))
    own = seconds(partial(detector.predict, pixels, conf=0.05), warm_up=2, rounds=15)
    for name, time in [("torch", own), *times(load_model(run.model), pixels, folder)]:
        show(f"small, one 512x512 image: {name}", f"{1000 * time:7.1f} ms")
