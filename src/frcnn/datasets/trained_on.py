"""Which images a model has been trained on, in a form that holds no name or path."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from frcnn.datasets.dataset import Sample
from frcnn.datasets.duplicates import SIGNATURE, Signatures, copies_among, signatures_of
from frcnn.errors import FrcnnError

_MOST_THUMBNAILS = 250_000  # a model file's header is limited to 100 MB


def remember(samples: Sequence[Sample], earlier: str = "") -> str:
    """These images, besides those of an `earlier` result."""
    signatures = np.concatenate([_decoded(earlier), signatures_of(samples)])
    _, first_places = np.unique(signatures.view(f"V{SIGNATURE.itemsize}"), return_index=True)
    signatures = signatures[first_places]
    signatures["thumbnail"][_MOST_THUMBNAILS:] = 0  # those are known by their bytes alone
    return base64.b64encode(zlib.compress(signatures.tobytes())).decode()


def recognised(samples: Sequence[Sample], remembered: str) -> set[Sample]:
    """Those that are among the remembered images, or are copies of them."""
    if not remembered:
        return set()
    places = copies_among(signatures_of(samples), _decoded(remembered))
    return {sample for sample, place in zip(samples, places, strict=True) if place >= 0}


def _decoded(remembered: str) -> Signatures:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(remembered)) if remembered else b"", SIGNATURE)
    except ValueError, zlib.error:
        raise FrcnnError("the model's record of its training images is damaged") from None
