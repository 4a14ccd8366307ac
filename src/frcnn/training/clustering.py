"""Typical box shapes: k-means under IoU distance."""

import numpy as np

from frcnn.utils.arrays import Floats

_MOST_SHAPES = 20_000
_MOST_ROUNDS = 50


def shape_iou(shapes: Floats, anchors: Floats) -> Floats:
    """IoU of sizes [N, 2] with sizes [A, 2] when their centres coincide: [N, A]."""
    shared = np.minimum(shapes[:, None, 0], anchors[:, 0]) * np.minimum(shapes[:, None, 1], anchors[:, 1])
    return shared / (shapes.prod(1)[:, None] + anchors.prod(1) - shared)


def cluster_shapes(shapes: Floats, count: int, starts: int = 3) -> Floats:
    """The `count` sizes [count, 2] that fit `shapes` [N, 2] best, smallest first. Deterministic."""
    rng = np.random.default_rng(0)
    shapes = rng.permutation(shapes)[:_MOST_SHAPES]
    tries = [_k_means(shapes, count, rng) for _ in range(starts)]
    best = max(tries, key=lambda centres: shape_iou(shapes, centres).max(1).mean())
    return best[best.prod(1).argsort()]


def _k_means(shapes: Floats, count: int, rng: np.random.Generator) -> Floats:
    centres = rng.choice(shapes, 1)
    while len(centres) < count:  # k-means++: start far apart
        distance = (1 - shape_iou(shapes, centres).max(1).astype(float)) ** 2 + 1e-12
        centres = np.vstack([centres, rng.choice(shapes, 1, p=distance / distance.sum())])
    for _ in range(_MOST_ROUNDS):
        nearest = shape_iou(shapes, centres).argmax(1)
        members = [shapes[nearest == place] for place in range(count)]
        moved = np.array([np.median(m, 0) if len(m) else c for m, c in zip(members, centres, strict=True)])
        if np.allclose(moved, centres, rtol=1e-3):
            break
        centres = moved
    return centres
