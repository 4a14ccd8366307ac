"""AP against the number of labelled images, with the defaults and a fixed time, beside another release.

    python benchmarks/few_labels.py DATA... [--beside SRC] [--images 50 all] [--time 3m] [--seeds 0 1]

SRC is the `src` folder of that release. Each run has one thread, and its clock counts processor time, so
other work on the machine changes no result. The test split is scored, or the val split if there is none.
With --out, a finished run is not repeated. Other options go to `frcnn train`.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import frcnn
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.writing import write_dataset

PROGRAM = """
import json, queue, sys, threading, time
time.monotonic = time.process_time
from frcnn.cli import main
for words in json.loads(sys.argv[1]):
    if main(words):
        sys.exit(1)
"""


def with_fewer_images(data, images, seed, folder):
    """A copy whose training split is a random part."""
    if images == "all":
        return data
    if not folder.exists():
        dataset = load_dataset(data)
        train = random.Random(seed).sample(dataset.splits["train"], int(images))
        write_dataset(replace(dataset, splits=dataset.splits | {"train": train}), "coco", folder)
    return folder


def measure(source, data, split, run, options):
    result = run.with_suffix(".json")
    if not result.exists():
        commands = [
            ["train", str(data), "--out", str(run), "--device", "cpu", "--json", *options],
            ["val", str(run), str(data), "--split", split, "--device", "cpu", "--json"],
        ]
        environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
        with run.with_suffix(".log").open("w") as log:
            program = [sys.executable, "-c", PROGRAM, json.dumps(commands)]
            done = subprocess.run(program, env=environment, stdout=subprocess.PIPE, stderr=log, check=True)
        result.write_bytes(done.stdout)
    trained, scores = map(json.loads, result.read_text().splitlines())
    print(f"{run.name}: AP {scores['AP']:.3f}, {trained['epochs']:g} epochs", file=sys.stderr, flush=True)
    return scores["AP"]


def print_table(aps, names, args):
    columns = list(product(args.images, dict.fromkeys(key[3] for key in aps)))
    means = {
        name: [
            statistics.mean(aps[name, images, seed, own] for seed in args.seeds) for images, own in columns
        ]
        for name in names
    }
    means["Mean"] = list(map(statistics.mean, zip(*means.values(), strict=True)))
    print("| Set |", " | ".join(f"{images} images, {release}" for images, release in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, row in means.items():
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in row), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA", nargs="+", type=Path)
    parser.add_argument("--beside", metavar="SRC", type=Path)
    parser.add_argument("--images", nargs="+", default=["50", "all"])
    parser.add_argument("--time", default="3m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count(), help="runs at once")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    args, options = parser.parse_known_args()
    sources = {"earlier": args.beside} if args.beside else {}
    sources["this"] = Path(frcnn.__file__).parents[1]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        splits = {data: "test" if "test" in load_dataset(data).labelled() else "val" for data in args.data}
        jobs = {}
        for release, seed, images, data in product(sources, args.seeds, args.images, args.data):
            name = f"{data.name}-{images}-{seed}"
            own = with_fewer_images(data, images, seed, folder / name)
            words = ["--time", args.time, "--seed", str(seed), *options]
            run = folder / f"{name}-{release}"
            jobs[data.name, images, seed, release] = pool.submit(
                measure, sources[release], own, splits[data], run, words
            )
        print_table({key: job.result() for key, job in jobs.items()}, [data.name for data in args.data], args)


if __name__ == "__main__":
    main()
