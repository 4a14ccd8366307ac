"""`resnet50-fpn` beside torchvision's, from the same weights and on the same inputs.

As a script, it takes one measurement and prints it as JSON:

    python benchmarks/speed/versus.py DATA DEVICE pretrained|random WORK torchvision|frcnn eager|compiled

WORK is `512x512` for predicting one image, or such as `16x512x512` for training on a batch.
"""

import gc
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import peer
import torch
from timing import process, seconds, show

from frcnn import Detector
from frcnn.datasets.dataset import Kind
from frcnn.datasets.discovery import load_dataset
from frcnn.images.decoding import load_image
from frcnn.ops.triton_check import triton_works
from frcnn.runtime.devices import choose_hardware
from frcnn.training.loader import collate
from frcnn.training.plan import Plan
from frcnn.training.step import TrainStep
from frcnn.training.transforms import Example, WholeImage
from frcnn.weights.from_torchvision import convert_state
from frcnn.weights.model_file import save_model
from frcnn.weights.presets import PRESETS

# Enough for the optimizer to do its work, and too little for the two models to drift apart.
_LR = 1e-5


def _inputs(args, count, width, height):
    """Real images stretched to one size, as a batch; and torchvision's model for them."""
    dataset = load_dataset(args.data)
    examples = []
    for sample in dataset.splits["train"][:count]:
        image = load_image(sample.image).resize((width, height))
        labelled = sample.boxes, sample.labels, sample.kinds != Kind.PLAIN
        example = Example(image, (sample.width, sample.height), *labelled)
        examples.append(WholeImage()(example, np.random.default_rng(0)))
    sizes = {"min_size": min(width, height), "max_size": max(width, height)}
    return collate(examples, (0, 0, 0)), peer.build(len(dataset.classes), args.pretrained, **sizes)


def _ours(theirs, side=None):
    model = convert_state(theirs.state_dict(), None, "the peer")
    if side:
        model.spec = replace(model.spec, image_size=side, short_side=None)
    return model


def _variants(args):
    return {"eager": False, "compiled": True} if args.compile else {"eager": False}


def prediction_seconds(args, width, height, side, compiled):
    """From an array in host memory to final boxes in host memory."""
    batch, theirs = _inputs(args, 1, width, height)
    pixels = batch.images[0]
    if side == "frcnn":
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            save_model(_ours(theirs, max(width, height)), path)
            detector = Detector(path, args.device)
        predict = partial(detector.predict, pixels.numpy(), conf=0.05, compile=compiled)
    else:
        model = peer.tuned(theirs, args.hardware, compiled).eval()

        @torch.inference_mode()
        def predict():
            (found,) = model([pixels.to(args.hardware.device).permute(2, 0, 1) / 255])
            return [part.cpu() for part in found.values()]

    # On a GPU, the warm-up also covers the capture of a CUDA graph and its check.
    return seconds(predict, warm_up=15, calls=50) if args.on_gpu else seconds(predict, warm_up=2, rounds=15)


def training_seconds(args, count, width, height, side, compiled):
    """A step on a batch that is already on the device."""
    batch, theirs = _inputs(args, count, width, height)
    batch = batch.to(args.hardware.device)
    if side == "frcnn":
        plan = Plan(replace(PRESETS["resnet50-fpn"].recipe, lr=_LR), 1, _LR, 0, (width, height), 0)
        step = TrainStep(_ours(theirs), plan, args.hardware, cuda_graphs=triton_works(args.hardware.device))
        if compiled:
            step.gradients.compile()
        work = partial(step, batch, 1, 1.0)
        step(batch, 0, 1.0)
    else:
        images = list(batch.images.permute(0, 3, 1, 2))
        rows = zip(batch.targets.boxes, batch.targets.labels, batch.targets.valid, strict=True)
        targets = [{"boxes": boxes[valid], "labels": labels[valid] + 1} for boxes, labels, valid in rows]
        work = partial(peer.stepper(peer.tuned(theirs, args.hardware, compiled), _LR), images, targets)
    return seconds(work, warm_up=6, calls=15) if args.on_gpu else seconds(work)


def inference(args, folder):
    theirs = []
    for side in ("torchvision", "frcnn"):
        for name, compiled in _variants(args).items():
            time = prediction_seconds(args, 512, 512, side, compiled)
            ratio = f", {min(theirs) / time:.1f}x" if side == "frcnn" else ""
            show(f"one 512x512 image: {side}, {name}", f"{1000 * time:7.1f} ms{ratio}")
            if side == "torchvision":
                theirs.append(time)
    if not args.on_gpu:
        import exported

        batch, model = _inputs(args, 1, 512, 512)
        for name, time in exported.times(_ours(model, 512), batch.images[0].numpy(), folder):
            show(f"one 512x512 image: {name}", f"{1000 * time:7.1f} ms, {min(theirs) / time:.1f}x")


def training(args, _):
    for count, width, height in [(16, 512, 512), (8, 1344, 800)] if args.on_gpu else [(4, 512, 512)]:
        theirs = []
        for side in ("torchvision", "frcnn"):
            for name, compiled in _variants(args).items():
                if compiled and side == "frcnn" and not args.on_gpu:
                    continue  # not the default there
                torch.compiler.reset()
                gc.collect()
                time = training_seconds(args, count, width, height, side, compiled)
                ratio = f", {min(theirs) / time:.1f}x" if side == "frcnn" else ""
                show(
                    f"batch {count} at {width}x{height}: {side}, {name}",
                    f"{count / time:7.2f} images/s{ratio}",
                )
                if side == "torchvision":
                    theirs.append(time)


def short_run(args, folder):
    """Whole processes. The peer is eager, since its backbone's compilation would not be repaid."""
    device = args.hardware.device
    weights = "pretrained" if args.pretrained else "random"
    theirs, _ = process(peer.__file__, args.data, args.epochs, device, weights)
    show(f"{args.epochs} epochs: torchvision", f"{theirs:7.1f} s")
    options = ["--epochs", args.epochs, "--device", device, "--out", folder / "run"]
    if not args.pretrained:
        options.append("--no-pretrained")
    ours, _ = process("-m", "frcnn", "train", args.data, "--model", "resnet50-fpn", *options)
    show(f"{args.epochs} epochs: frcnn", f"{ours:7.1f} s, {theirs / ours:.1f}x")


def _measure_one(data, device, weights, work, side, variant):
    hardware = choose_hardware(device, None)
    on_gpu = hardware.device.type == "cuda"
    pretrained = weights == "pretrained"
    args = SimpleNamespace(data=data, device=device, hardware=hardware, on_gpu=on_gpu, pretrained=pretrained)
    shape = [int(number) for number in work.split("x")]
    measure = training_seconds if len(shape) == 3 else prediction_seconds
    time = measure(args, *shape, side, variant == "compiled")
    gigabytes = torch.cuda.max_memory_reserved(hardware.device) / 1e9 if on_gpu else None
    name = torch.cuda.get_device_name(hardware.device) if on_gpu else device
    machine = f"{name}, {hardware.precision}, torch {torch.__version__}"
    print(json.dumps({"seconds": time, "gigabytes": gigabytes, "machine": machine}))


if __name__ == "__main__":
    _measure_one(*sys.argv[1:])
