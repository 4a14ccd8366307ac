"""Trains with the defaults, and scores the test split.

    python benchmarks/accuracy.py DATA [--seeds 0 1 2] [--mosaic N] [--out DIR] [OPTIONS OF frcnn train]

With --mosaic, the images of each split are first joined N by N. They must all be of one size.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from frcnn.datasets.discovery import load_dataset


def write_mosaics(data, across, folder):
    """Every image is used once; a split's last mosaic is filled up from its first images."""
    dataset = load_dataset(data)
    for split, samples in dataset.splits.items():
        width, height = samples[0].width, samples[0].height
        whole = np.array([width, height]) * across
        order = np.resize(np.arange(len(samples)), (-(-len(samples) // across**2), across**2))
        (folder / split).mkdir(parents=True)
        for number, places in enumerate(order):
            mosaic = Image.new("RGB", tuple(whole))
            rows = []
            for cell, place in enumerate(places):
                corner = (cell % across * width, cell // across * height)
                mosaic.paste(Image.open(samples[place].image), corner)
                for label, box, _, _ in samples[place].objects():
                    low, high = (np.reshape(box, (2, 2)) + corner) / whole
                    rows.append(" ".join(map(str, [label, *(low + high) / 2, *(high - low)])) + "\n")
            mosaic.save(folder / split / f"{split}-{number}.jpg", quality=95)
            (folder / split / f"{split}-{number}.txt").write_text("".join(rows))
    content = {"names": dataset.classes} | {split: split for split in dataset.splits}
    (folder / "data.yaml").write_text(json.dumps(content))
    return folder


def frcnn(*words):
    command = [sys.executable, "-m", "frcnn", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--mosaic", type=int, metavar="N")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        aps = []
        data = write_mosaics(args.data, args.mosaic, folder / "mosaics") if args.mosaic else args.data
        for seed in args.seeds:
            start = time.monotonic()
            run = frcnn("train", data, "--out", folder / f"seed-{seed}", "--seed", seed, *options)
            seconds = time.monotonic() - start
            test = frcnn("val", run["model"], data, "--split", "test")
            aps.append(test["AP"])
            scores = f"val AP {run['val']['AP']:.3f}, test AP {test['AP']:.3f}, AP50 {test['AP50']:.3f}"
            print(f"seed {seed}: {run['epochs']:g} epochs in {seconds:.0f} s, {scores}", flush=True)
        print(f"mean test AP {statistics.mean(aps):.3f}")


if __name__ == "__main__":
    main()
