"""Plays the labelling loop, with a set's true labels standing in for the person.

    python benchmarks/labelling_loop.py DATA [--batch 30] [--rounds 2] [--seeds 0 1] [--time 60s]

It starts from one random batch of the training split. Each round adds a batch, picked by `frcnn label` or at
random, and fine-tunes the last model for the same time. The val split is scored, and is not shown to
training. As in few_labels.py, the clock counts processor time, so give it one thread.
"""

import argparse
import logging
import random
import statistics
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import frcnn
from frcnn.datasets.dataset import count_boxes
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.writing import write_dataset

WATCHED = 2  # objects to validate on: so few that a run keeps its last model


def train(start, labelled, dataset, folder, args, seed):
    """Returns the run's folder, and its AP."""
    watched = [min(dataset.splits["test"], key=lambda sample: abs(len(sample.boxes) - WATCHED))]
    write_dataset(replace(dataset, splits={"train": labelled, "val": watched}), "coco", folder / "data")
    detector = frcnn.Detector(start, "cpu")
    detector.train(folder / "data", out=folder / "run", time=args.time, seed=seed)
    return folder / "run", detector.val(args.data, split="val").AP


def picked(model, labelled, rest, dataset, folder, count):
    write_dataset(replace(dataset, splits={"all": labelled}), "coco", folder / "labelled")
    (folder / "rest").mkdir()
    links = {str(folder / "rest" / Path(sample.image).name): sample for sample in rest}
    for link, sample in links.items():
        Path(link).symlink_to(sample.image)
    data = f"{folder / 'labelled'}+{folder / 'rest'}"
    batch = frcnn.Detector(model, "cpu").label(data, count=count, to="coco", out=folder / "batch")
    return [links[image] for image in batch.images]


def play(dataset, seed, scratch, args):
    """Yields the way of choosing, the round, the AP and the boxes labelled."""
    pool = random.Random(seed).sample(dataset.splits["train"], len(dataset.splits["train"]))
    first, ap = train("small", pool[: args.batch], dataset, scratch / "first", args, seed)
    for way in ("random", "picked"):
        model = first
        labelled = pool[: args.batch]
        yield way, 0, ap, count_boxes(labelled)
        for number in range(1, args.rounds + 1):
            folder = scratch / f"{way}-{number}"
            rest = [sample for sample in pool if sample not in labelled]
            if way == "picked":
                rest = picked(model, labelled, rest, dataset, folder, args.batch)
            labelled = labelled + rest[: args.batch]
            model, own_ap = train(model, labelled, dataset, folder, args, seed)
            yield way, number, own_ap, count_boxes(labelled)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--batch", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--time", default="60s")
    args = parser.parse_args()
    logging.getLogger("frcnn").setLevel("ERROR")
    time.monotonic = time.process_time  # before frcnn.Detector is first imported
    dataset = load_dataset(args.data)
    results = defaultdict(list)
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            for way, number, ap, boxes in play(dataset, seed, Path(scratch), args):
                print(f"seed {seed}, {way}, round {number}: AP {ap:.3f}, {boxes} boxes", flush=True)
                results[number, way].append((ap, boxes))
    for (number, way), own in sorted(results.items()):
        ap, boxes = map(statistics.mean, zip(*own, strict=True))
        print(f"{args.batch * (number + 1)} images, {way}: mean AP {ap:.3f}, {boxes:.0f} boxes")


if __name__ == "__main__":
    main()
