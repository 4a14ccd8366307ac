"""Times frcnn beside tuned torchvision, and times its commands. It uses a CUDA GPU if there is one.

    python benchmarks/speed DATA [--only PART ...]

DATA is a real dataset of a few hundred images.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import commands
import exported
import feeding
import versus

from frcnn.runtime.devices import choose_hardware

PARTS = {
    "inference": versus.inference,
    "training": versus.training,
    "short-run": versus.short_run,
    "exports": exported.small,
    "feeding": feeding.feeding,
    "commands": commands.commands,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--only", nargs="+", choices=PARTS, help="default: all, but short-run only on a GPU")
parser.add_argument("--device")
parser.add_argument("--epochs", type=int, default=24, help="of the short run")
parser.add_argument("--no-pretrained", dest="pretrained", action="store_false", help="download nothing")
parser.add_argument("--no-compile", dest="compile", action="store_false", help="try neither side compiled")
args = parser.parse_args()
args.hardware = choose_hardware(args.device, None)
args.on_gpu = args.hardware.device.type == "cuda"
logging.getLogger("frcnn").setLevel("WARNING")
for name in args.only or [name for name in PARTS if args.on_gpu or name != "short-run"]:
    print(f"\n{name}, on {args.hardware.device} in {args.hardware.dtype}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](args, Path(folder))
