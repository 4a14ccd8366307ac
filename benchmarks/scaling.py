"""Measures a step and its gradients, and estimates COCO's training on several GPUs from them. For Linux.

    python benchmarks/scaling.py [--faster-by 1] [--within 100] [--between 10]
    python benchmarks/scaling.py --memory

--memory feeds an epoch of a small and of a large set, and gives each one's peak.
"""

import argparse
import logging
import tempfile
from itertools import cycle, islice
from pathlib import Path

from open_dataset import generate
from speed.timing import process, seconds

from frcnn.config import TrainSettings
from frcnn.datasets.discovery import load_dataset
from frcnn.runtime.devices import choose_hardware, keep_freed_memory
from frcnn.training.augment import Augmenter
from frcnn.training.loader import Loader
from frcnn.training.plan import prepare
from frcnn.training.step import TrainStep

COCO_IMAGES = 118_287
EPOCHS = 12
SIDE = 640
GPUS_IN_A_MACHINE = 8


def loader_for(samples, canvas, batch, device):
    return Loader(Augmenter(samples, SIDE, canvas, True), batch, 0, device, device.type == "cuda")


def estimate(args, folder):
    generate(folder, "coco", 100)
    dataset = load_dataset(folder)
    hardware = choose_hardware(args.device, None)
    samples = dataset.splits["train"]
    settings = TrainSettings(imgsz=SIDE, pretrained=False)
    model, plan = prepare("base", samples, dataset.classes, settings)
    loader = loader_for(samples, (SIDE, SIDE), plan.recipe.batch, hardware.device)  # COCO is wide and tall
    batches = cycle([batch.to(hardware.device) for batch in islice(loader.batches(), 4)])
    step = TrainStep(model, plan, *hardware)
    measured = seconds(lambda: step(next(batches), 0.01), warm_up=4, rounds=5)
    size = sum(parameter.nbytes for parameter in step.gradients.parameters)
    print(f"Measured on {hardware.device}: {measured:.3f} s a step, {size / 1e6:.0f} MB of gradients")
    for gpus in (1, 8, 64):
        link = 1e9 * (args.within if gpus <= GPUS_IN_A_MACHINE else args.between)
        exchange = 2 * (gpus - 1) / gpus * size / link
        steps = -(-COCO_IMAGES // (gpus * plan.recipe.batch))
        minutes = EPOCHS * steps * (measured / args.faster_by + exchange) / 60
        print(
            f"Estimate for {gpus}: {steps} steps an epoch, {1000 * exchange:.1f} ms to add, {minutes:.1f} min"
        )


def feed_an_epoch(folder):
    device = choose_hardware("cpu", None).device
    loader = loader_for(load_dataset(folder).splits["train"], (SIDE, SIDE), 8, device)
    for _ in islice(loader.batches(), loader.steps_per_epoch):
        pass


def memory(args, folder):
    for count in (4_000, 40_000):
        generate(folder / str(count), "coco", count)
        print(f"{count:,} images: {process(__file__, '--feed', folder / str(count))[1]:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--faster-by", type=float, default=1, help="a GPU's speed, in times this device's")
    parser.add_argument("--within", type=float, default=100, help="GB/s between a machine's GPUs")
    parser.add_argument("--between", type=float, default=10, help="GB/s between machines")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--feed", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    logging.getLogger("frcnn").setLevel("ERROR")
    keep_freed_memory()
    if args.feed:
        feed_an_epoch(args.feed)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (memory if args.memory else estimate)(args, Path(scratch))
