"""Write a model for another runtime, and check it against the original."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import EXPORT_FORMATS, ExportOptions

EXAMPLES = [
    "frcnn export runs/mine --to onnx --out mine.onnx",
    "frcnn export runs/mine --to openvino --out mine.xml --int8",
    "frcnn export runs/mine --to onnx --out fixed.onnx --batch 4 --imgsz 512,384",
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a run's folder")
    parser.add_argument("--to", choices=EXPORT_FORMATS, required=True)
    parser.add_argument(
        "--out", metavar="PATH", required=True, help="NAME.onnx; NAME.xml or a folder; a folder"
    )
    arguments.add_options(parser, ExportOptions)
    arguments.add_weights(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    options = arguments.given_options(args, ExportOptions)
    detector = frcnn.Detector(args.model, "cpu", weights=args.weights)
    path = detector.export(to=args.to, out=args.out, **options)
    if args.json:
        arguments.print_json({"export": str(path)})
    else:
        print(f"The export is {path}")
