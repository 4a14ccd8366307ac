"""Recognises label formats that frcnn does not read, so that an error can name them."""

import re

from frcnn.datasets import files
from frcnn.datasets.formats.parsing import head

_NUMBER = r"-?[\d.]+(e-?\d+)?"
_BY_SUFFIX = {
    ".arrow": "Arrow",
    ".geojson": "GeoJSON",
    ".manifest": "SageMaker Ground Truth",
    ".mat": "MATLAB",
    ".ndjson": "NDJSON",
    ".odgt": "CrowdHuman ODGT",
    ".parquet": "Parquet",
    ".record": "TFRecord",
    ".roi": "ImageJ ROI",
    ".shp": "Shapefile",
    ".tfrecord": "TFRecord",
    ".xls": "Excel",
    ".xlsx": "Excel",
}
_BY_CONTENT = {
    "KITTI": rf"(?m)^[A-Za-z]\S*( {_NUMBER}){{14,15}}\s*$",
    "DOTA": rf"(?m)^({_NUMBER} ){{8}}[A-Za-z]\S*( \d)?\s*$",
    "OIDv4": r"(?m)^[A-Za-z][\w -]*?( [\d.]+){2}( [1-9]\d[\d.]*){2}\s*$",
    "VisDrone": r"(?m)^(\d+,){7}\d+,?\s*$",
    "MOT": rf"(?m)^\d+,-?\d+(,{_NUMBER}){{7,8}}\s*$",
    "Keras YOLO": r"(?m)^.+\.\w{3,4}( (\d+,){4}\d+)+\s*$",
    "WIDER FACE": r"(?m)^.+\.jpg\s+\d+\s+(\d+ ){9}",
    "Label Studio CSV": r'""rectanglelabels""',
    "Supervisely": r'"classTitle"',
    "Datumaro": r'"dm_format_version"|"label_id"',
    "VoTT": r'"boundingBox"',
    "Labelbox": r'"data_row"|"Labeled Data"',
    "V7 Darwin": r'"schema_ref"|"bounding_box"',
    "BDD100K": r'"box2d"',
    "VIA 3": r'"vid_list"',
    "GeoJSON": r'"FeatureCollection"',
    "dlib imglab": r"<dataset>",
}
_TEXT_SUFFIXES = (".csv", ".json", ".jsonl", ".tsv", ".txt", ".xml")


def may_hold_labels(path: str) -> bool:
    return files.suffix_of(path) in (*_TEXT_SUFFIXES, *_BY_SUFFIX)


def description(path: str) -> str | None:
    """What to tell the user of a file in such a format."""
    name = _BY_SUFFIX.get(files.suffix_of(path))
    if name is None:
        text = head(path, 4096)
        name = next((name for name, pattern in _BY_CONTENT.items() if re.search(pattern, text)), None)
    return (
        name and f"it looks like {name}, which frcnn does not read; export COCO, YOLO or Pascal VOC instead"
    )
