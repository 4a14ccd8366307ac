"""Make a model file from torchvision's weights or the Keras tutorial's RPN.h5."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import ImportOptions

EXAMPLES = ["frcnn import weights.pth --out mine.safetensors --names cat dog"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a torchvision Faster R-CNN's state dict, or an RPN.h5")
    parser.add_argument("--out", metavar="MODEL", required=True, help="the .safetensors file to write")
    parser.add_argument("--names", metavar="NAME", nargs="+", help="the classes in order, or a file of them")
    parser.add_argument("--anchors", metavar="W,H", nargs="+", help="an RPN.h5's (default: the tutorial's)")
    arguments.add_options(parser, ImportOptions)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    options = arguments.given_options(args, ImportOptions)
    path = frcnn.import_model(args.file, out=args.out, names=args.names, anchors=args.anchors, **options)
    if args.json:
        arguments.print_json({"model": str(path)})
    else:
        print(f"The model is {path}")
