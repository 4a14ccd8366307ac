"""Shows that each preset can learn: it trains on a few images, and is scored on the same ones.

    python benchmarks/overfit.py DATA [--models NAME ...] [--images 3] [--imgsz 256] [--epochs 80] [--batch 1]

The presets' own recipes and pretrained backbones are used, without mirroring. The images
are ranked by their smallest object and taken a quarter of the way down: at this size, tiny objects are
beyond a stride of 16.
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from frcnn import Detector
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.splitting import training_split
from frcnn.datasets.writing import write_dataset
from frcnn.weights.presets import PRESETS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--models", nargs="+", default=list(PRESETS))
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--imgsz", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=80)
    parser.add_argument("--batch", type=int, default=1)
    args = parser.parse_args()
    logging.getLogger("frcnn").setLevel("ERROR")
    dataset = load_dataset(args.data)
    labelled = [sample for sample in training_split(dataset) if sample.has_objects]
    few = sorted(labelled, key=lambda s: -s.areas.min() / (s.width * s.height))[len(labelled) // 4 :][
        : args.images
    ]
    print("model               AP   AP50  seconds")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "data")
            out = Path(folder, "run")
            write_dataset(replace(dataset, splits={"all": few}), "coco", data)
            run = Detector(model).train(
                data, val=data, out=out, imgsz=args.imgsz, epochs=args.epochs, batch=args.batch, flip=False
            )
        print(f"{model:16} {run.scores.AP:5.3f}  {run.scores.AP50:5.3f}  {run.seconds:7.0f}", flush=True)


if __name__ == "__main__":
    main()
