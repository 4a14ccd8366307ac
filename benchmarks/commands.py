"""Times the commands and the Python API with a trained model.

    python benchmarks/commands.py MODEL DATA

Commands are timed whole, start-up included. Each figure is the median of three runs.
"""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time

from PIL import Image

from frcnn import Detector
from frcnn.data.discovery import load_dataset


def seconds(work):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(3))


def command(*words):
    return seconds(
        lambda: subprocess.run([sys.executable, "-m", "frcnn", *words], capture_output=True, check=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    args = parser.parse_args()
    logging.getLogger("frcnn").setLevel("ERROR")
    images = [sample.image for split in load_dataset(args.data).splits.values() for sample in split][:300]
    with tempfile.TemporaryDirectory() as folder:
        for name, words in {
            "--help": ["--help"],
            "check": ["check", args.data],
            "val": ["val", args.model, args.data],
            "predict, one image": ["predict", args.model, images[0], "--json"],
            f"predict, {len(images)} images, JSON": ["predict", args.model, *images, "--json"],
            f"predict, {len(images)} images, pictures": ["predict", args.model, *images, "--out", folder],
        }.items():
            print(f"frcnn {name:40} {command(*words):6.2f} s", flush=True)

        detector, some, large = Detector(args.model), images[:60], f"{folder}/large.jpg"
        Image.open(images[0]).convert("RGB").resize((4000, 3000)).save(large, quality=92)
        for name, work in {
            "one file at a time": lambda: [detector.predict(image) for image in some],
            "a list of files": lambda: detector.predict(some),
            "a list of 12-megapixel files": lambda: detector.predict([large] * len(some)),
        }.items():
            print(
                f"Detector.predict, {name:28} {1000 * seconds(work) / len(some):6.1f} ms an image", flush=True
            )


if __name__ == "__main__":
    main()
