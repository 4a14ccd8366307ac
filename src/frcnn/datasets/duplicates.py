"""Finds images that are the same or nearly so, in time that grows with their number and not its square.

Pixels alone cannot tell: every image of one chessboard or one conveyor belt looks alike. So two images are
duplicates only if their thumbnails agree, and their boxes do too.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets import files
from frcnn.datasets.dataset import Sample
from frcnn.images.appearance import DIGEST_BYTES, THUMBNAIL_SIDE
from frcnn.utils.arrays import Bools, Floats, Ints
from frcnn.utils.console import progress
from frcnn.utils.threads import decoding_threads, map_ahead

SIGNATURE = np.dtype(
    [
        ("digest", f"V{DIGEST_BYTES}"),
        ("thumbnail", np.uint8, THUMBNAIL_SIDE**2),
        ("box", "<f2", 4),  # the mean of the boxes, in fractions of the image
        ("boxes", np.uint8),  # how many
    ]
)
Signatures = NDArray[Any]  # [N] of SIGNATURE
Pairs = tuple[Ints, Ints]

# In grey levels, and in fractions of the image. A copy was saved again or resized, and a near-duplicate is
# the next frame of a video.
_COPY_LEVELS, _COPY_SHIFT = 2, 0.003
_NEAR_SHIFT, _NEAR_IOU = 0.04, 0.7
_NEAR_CONTRAST = 0.3  # the thumbnails' difference, as a share of their own contrast
_LEAST_CONTRAST = 2  # below this, a thumbnail says nothing

_HASHES, _HASH_BITS, _NEIGHBOURS = 12, 32, 8
_MOST_COMPARED = 100  # boxes of one image
_FRAME_NUMBER = re.compile(r"\d+(?=\D*$)")
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{6,}")


def signatures_of(samples: Sequence[Sample]) -> Signatures:
    def describe(sample: Sample) -> tuple[Any, ...]:
        thumbnail = np.frombuffer(sample.appearance.glance().thumbnail, np.uint8)
        mean_box = _in_fractions(sample).sum(0) / max(len(sample.boxes), 1)
        return sample.appearance.digest(), thumbnail, mean_box, min(len(sample.boxes), 255)

    threads = decoding_threads(max((sample.width * sample.height for sample in samples), default=1))
    described = progress(map_ahead(describe, samples, threads), total=len(samples), desc="Comparing")
    return np.array(list(described), SIGNATURE)


def copies_among(signatures: Signatures, known: Signatures) -> Ints:
    """For each of `signatures`, the place of a copy of it in `known`, or -1."""
    places = {digest: place for place, digest in enumerate(known["digest"].tolist())}
    found = np.array([places.get(digest, -1) for digest in signatures["digest"].tolist()], np.int64)
    both = np.concatenate([known, signatures])
    for first, second in _candidates(both):
        earlier, later = np.minimum(first, second), np.maximum(first, second)
        across = (earlier < len(known)) & (later >= len(known))
        earlier, later = earlier[across], later[across]
        alike = _are_copies(both[earlier], both[later]) & (found[later - len(known)] < 0)
        found[later[alike] - len(known)] = earlier[alike]
    return found


def near_duplicate_pairs(samples: Sequence[Sample], signatures: Signatures) -> Pairs:
    """Copies, neighbouring frames, and Roboflow's augmented versions of one image."""
    pairs = [
        _sharing([roboflow_source(sample) or sample.image for sample in samples]),
        _sharing(signatures["digest"].tolist()),
    ]
    by_name = np.array(sorted(range(len(samples)), key=lambda place: name_order(samples[place])), np.int64)
    alike: set[tuple[int, int]] = set()
    for first, second in [*_neighbours(by_name), *_candidates(signatures)]:
        near = _are_near(signatures[first], signatures[second])
        alike.update(zip(np.minimum(first, second)[near], np.maximum(first, second)[near], strict=True))
    confirmed = [pair for pair in sorted(alike) if _show_one_scene(samples[pair[0]], samples[pair[1]])]
    firsts, seconds = zip(*pairs, np.array(confirmed, np.int64).reshape(-1, 2).T, strict=True)
    return np.concatenate(firsts), np.concatenate(seconds)


def groups_of(count: int, pairs: Pairs) -> list[list[int]]:
    """The places from 0 to `count`, joined wherever a chain of pairs links them."""
    parents = list(range(count))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    for first, second in zip(pairs[0].tolist(), pairs[1].tolist(), strict=True):
        parents[root(first)] = root(second)
    groups: dict[int, list[int]] = {}
    for place in range(count):
        groups.setdefault(root(place), []).append(place)
    return list(groups.values())


def look_the_same(first: Sample, second: Sample) -> bool:
    """By their pixels alone."""
    if first.appearance.digest() == second.appearance.digest():
        return True
    ours, theirs = (np.frombuffer(own.appearance.glance().thumbnail, np.uint8) for own in (first, second))
    return bool(_largest_difference(ours, theirs) <= _COPY_LEVELS)


def roboflow_source(sample: Sample) -> str | None:
    """`name_jpg` for `name_jpg.rf.HASH.jpg`."""
    copy = _ROBOFLOW_COPY.fullmatch(files.stem_of(sample.image))
    return copy[1] if copy else None


def name_order(sample: Sample) -> list[str]:
    """Puts `frame9` before `frame10`, and `a` before `a copy`."""
    parts = re.split(r"(\d+)", sample.image.rpartition(".")[0])
    return [part.zfill(20) if part.isdecimal() else part for part in parts]


def _sharing(keys: Sequence[object]) -> Pairs:
    """Each place, with the first that has its key."""
    first_places: dict[object, int] = {}
    firsts = np.array([first_places.setdefault(key, place) for place, key in enumerate(keys)], np.int64)
    later = np.flatnonzero(firsts != np.arange(len(keys)))
    return firsts[later], later


def _candidates(signatures: Signatures) -> Iterator[Pairs]:
    """Sorted by a perceptual hash, like images lie close together. Each hash has other random planes."""
    if not len(signatures):
        return
    features = np.hstack([signatures["thumbnail"], 255 * signatures["box"]]).astype(np.float32)
    features -= features.mean(0)  # so that what all images share decides no bit
    rng = np.random.default_rng(0)
    for _ in range(_HASHES):
        bits = features @ rng.standard_normal((features.shape[1], _HASH_BITS), np.float32) > 0
        yield from _neighbours(np.argsort(np.packbits(bits, 1).view(">u4")[:, 0], kind="stable"))


def _neighbours(order: Ints) -> Iterator[Pairs]:
    for distance in range(1, _NEIGHBOURS + 1):
        yield order[:-distance], order[distance:]


def _are_copies(first: Signatures, second: Signatures) -> Bools:
    alike = _largest_difference(first["box"], second["box"]) <= _COPY_SHIFT
    alike &= first["boxes"] == second["boxes"]
    alike &= _largest_difference(first["thumbnail"], second["thumbnail"]) <= _COPY_LEVELS
    alike[alike] = first["thumbnail"][alike].std(-1) >= _LEAST_CONTRAST
    return alike


def _are_near(first: Signatures, second: Signatures) -> Bools:
    near = _largest_difference(first["box"], second["box"]) <= _NEAR_SHIFT
    near &= np.abs(first["boxes"].astype(int) - second["boxes"]) <= 0.2 * first["boxes"]
    ours, theirs = (own["thumbnail"][near].astype(np.float32) for own in (first, second))
    contrast = np.minimum(ours.std(1), theirs.std(1))
    near[near] = (ours - theirs).std(1) <= _NEAR_CONTRAST * contrast
    return near | _are_copies(first, second)


def _show_one_scene(first: Sample, second: Sample) -> bool:
    """Whether they are frames of one series or, failing that, hold the same objects in the same places."""
    if _series(first) == _series(second):
        return True
    if len(first.boxes) != len(second.boxes):
        return False
    ours, theirs = _in_fractions(first)[:_MOST_COMPARED, None], _in_fractions(second)
    shared = _areas(np.maximum(ours[..., :2], theirs[:, :2]), np.minimum(ours[..., 2:], theirs[:, 2:]))
    both = _areas(ours[..., :2], ours[..., 2:]) + _areas(theirs[:, :2], theirs[:, 2:])
    stayed = (shared >= _NEAR_IOU * (both - shared)) & (first.labels[:_MOST_COMPARED, None] == second.labels)
    return bool(stayed.any(1).all())


def _series(sample: Sample) -> str:
    """`clip3-frame` for `clip3-frame0042.jpg`."""
    return _FRAME_NUMBER.sub("", roboflow_source(sample) or files.stem_of(sample.image))


def _in_fractions(sample: Sample) -> Floats:
    return np.divide(sample.boxes, [sample.width, sample.height] * 2, dtype=np.float32)


def _areas(top_left: Floats, bottom_right: Floats) -> Floats:
    return (bottom_right - top_left).clip(0).prod(-1)


def _largest_difference(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return (np.maximum(first, second) - np.minimum(first, second)).max(-1)
