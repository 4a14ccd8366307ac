"""Feeds an epoch of a small and of a large set, and gives each one's peak memory. For Linux.

python benchmarks/loader_memory.py
"""

import logging
import sys
import tempfile
from itertools import islice
from pathlib import Path

from open_dataset import generate
from speed.timing import process

from frcnn.config import AugmentOptions, checked
from frcnn.datasets.discovery import load_dataset
from frcnn.runtime.devices import choose_hardware
from frcnn.training.augment import training_augmenter
from frcnn.training.loader import Loader
from frcnn.training.plan import Plan
from frcnn.weights.presets import PRESETS

SIDE = 640


def feed_an_epoch(folder):
    logging.getLogger("frcnn").setLevel("ERROR")
    preset = PRESETS["base"]
    plan = Plan(preset.recipe, 1, 0, SIDE, (SIDE, SIDE), 0)
    augmenter = training_augmenter(
        load_dataset(folder).splits["train"], preset.spec, plan, checked(AugmentOptions, {})
    )
    loader = Loader(augmenter, preset.recipe.batch, 0, choose_hardware("cpu", None).device)
    for _ in islice(loader.batches(), loader.steps_per_epoch):
        pass


def main():
    for count in (4_000, 40_000):
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), "coco", count)
            _, megabytes = process(__file__, folder)
        print(f"{count:,} images: {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        feed_an_epoch(sys.argv[1])
    else:
        main()
