"""`resnet50-fpn` beside torchvision's, from the same weights and on the same inputs."""

import gc
from dataclasses import replace
from functools import partial

import exported
import numpy as np
import peer
import torch
from timing import process, seconds, show

from frcnn import Detector
from frcnn.datasets.discovery import load_dataset
from frcnn.training.augment import Augmenter
from frcnn.training.loader import collate
from frcnn.training.plan import Plan
from frcnn.training.step import TrainStep
from frcnn.weights.from_torchvision import convert_state
from frcnn.weights.model_file import save_model
from frcnn.weights.presets import PRESETS

# Enough for the optimiser to do its work, and too little for the two models to drift apart.
_RATE = 1e-5


def _inputs(args, count, width, height):
    """Real images stretched to one size, as a batch; and a function that builds the peer for them."""
    dataset = load_dataset(args.data)
    augmenter = Augmenter(dataset.splits["train"][:count], 0, (0, 0), False, lambda *_: (width, height))
    batch = collate([augmenter.example([i], np.random.default_rng(0)) for i in range(count)])
    sizes = {"min_size": min(width, height), "max_size": max(width, height)}
    return batch, lambda: peer.build(len(dataset.classes), args.pretrained, **sizes)


def _ours(build):
    return convert_state(build().state_dict(), None, "the peer")


def _variants(args):
    return {"eager": False, "compiled": True} if args.compile else {"eager": False}


def inference(args, folder):
    """From an array in host memory to final boxes in host memory."""
    batch, build = _inputs(args, 1, 512, 512)
    pixels = batch.images[0]
    clock = {"warm_up": 12, "calls": 50} if args.on_gpu else {"warm_up": 2, "rounds": 15}

    def their_time(compiled):
        model = peer.tuned(build(), args.hardware, compiled).eval()

        @torch.inference_mode()
        def predict():
            (found,) = model([pixels.to(args.hardware.device).permute(2, 0, 1) / 255])
            return [part.cpu() for part in found.values()]

        return seconds(predict, **clock)

    times = {name: their_time(compiled) for name, compiled in _variants(args).items()}
    for name, time in times.items():
        show(f"one 512x512 image: torchvision, {name}", f"{1000 * time:7.1f} ms")
    model = _ours(build)
    model.spec = replace(model.spec, image_size=512, short_side=None)
    save_model(model, folder / "model.safetensors")
    detector = Detector(folder / "model.safetensors", args.device)
    for name, compiled in _variants(args).items():
        time = seconds(partial(detector.predict, pixels.numpy(), conf=0.05, compile=compiled), **clock)
        show(f"one 512x512 image: frcnn, {name}", f"{1000 * time:7.1f} ms, {min(times.values()) / time:.1f}x")
    if not args.on_gpu:
        for name, time in exported.times(model, pixels.numpy(), folder):
            show(f"one 512x512 image: {name}", f"{1000 * time:7.1f} ms, {min(times.values()) / time:.1f}x")


def training(args, _):
    """Steps on a batch that is already on the device."""
    for shape in [(16, 512, 512), (8, 1344, 800)] if args.on_gpu else [(4, 512, 512)]:
        _compare_steps(args, *shape)


def _compare_steps(args, count, width, height):
    batch, build = _inputs(args, count, width, height)
    batch = batch.to(args.hardware.device)

    def their_step(compiled):
        step = peer.stepper(peer.tuned(build(), args.hardware, compiled), _RATE)
        images = list(batch.images.permute(0, 3, 1, 2))
        rows = zip(batch.targets.boxes, batch.targets.labels, batch.targets.valid, strict=True)
        targets = [{"boxes": boxes[valid], "labels": labels[valid] + 1} for boxes, labels, valid in rows]
        return lambda: step(images, targets)

    def our_step(compiled):
        recipe = replace(PRESETS["resnet50-fpn"].recipe, lr=_RATE)
        step = TrainStep(_ours(build), Plan(recipe, 1, _RATE, 0, (width, height), 0), *args.hardware)
        if compiled:
            step.gradients.compile()
        return lambda: step(batch, 1)

    best_peer = 0
    for side, make in (("torchvision", their_step), ("frcnn", our_step)):
        for name, compiled in _variants(args).items():
            if compiled and side == "frcnn" and not args.on_gpu:
                continue  # not the default there
            torch.compiler.reset()
            gc.collect()
            if args.on_gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(args.hardware.device)
            rate = count / seconds(make(compiled), **{"warm_up": 6, "calls": 15} if args.on_gpu else {})
            figure = f"{rate:7.2f} images/s"
            if side == "frcnn":
                figure += f", {rate / best_peer:.1f}x"
            else:
                best_peer = max(best_peer, rate)
            if args.on_gpu:
                figure += f", {torch.cuda.max_memory_reserved(args.hardware.device) / 2**30:.1f} GB"
            show(f"batch {count} at {width}x{height}: {side}, {name}", figure)


def short_run(args, folder):
    """Whole processes. The peer is eager, since its backbone's compilation would not be repaid."""
    device = args.hardware.device
    weights = "pretrained" if args.pretrained else "random"
    theirs, _ = process(peer.__file__, args.data, args.epochs, device, weights)
    show(f"{args.epochs} epochs: torchvision", f"{theirs:7.1f} s")
    options = ["--epochs", args.epochs, "--device", device, "--out", folder / "run"]
    options += [] if args.pretrained else ["--no-pretrained"]
    ours, _ = process("-m", "frcnn", "train", args.data, "--model", "resnet50-fpn", *options)
    show(f"{args.epochs} epochs: frcnn", f"{ours:7.1f} s, {theirs / ours:.1f}x")
