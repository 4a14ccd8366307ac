"""Predicts one image of 20,000 x 20,000 pixels, made by repeating IMAGE. MODEL should be one that uses tiles.

python benchmarks/large_image.py MODEL IMAGE
"""

import argparse
import tempfile
from itertools import product

from PIL import Image
from speed.timing import process, show

SIDE = 20_000

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model", metavar="MODEL")
parser.add_argument("image", metavar="IMAGE")
args = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    part = Image.open(args.image)
    whole = Image.new("RGB", (SIDE, SIDE))
    for corner in product(range(0, SIDE, part.width), range(0, SIDE, part.height)):
        whole.paste(part, corner)
    whole.save(f"{folder}/large.jpg", quality=90)
    del whole
    time, megabytes = process(
        "-m", "frcnn", "predict", args.model, f"{folder}/large.jpg", "--json", "--out", folder
    )
    show("predict, with JSON and a picture", f"{time:.0f} s, {megabytes:.0f} MB")
