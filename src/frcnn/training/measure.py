"""Settings that follow from the training images: input size, pyramid, anchors and limits."""

import numpy as np

from frcnn.datasets.dataset import Kind, Sample
from frcnn.images.sizes import COARSEST_STRIDE, padded_side
from frcnn.training.clustering import cluster_shapes, shape_iou
from frcnn.utils.arrays import Floats
from frcnn.weights.presets import Preset

# Anchors for each cell.
_ANCHORS_IN_A_PYRAMID = 3
_ANCHORS_ON_ONE_MAP = 9
# A map is given the objects of up to this many of its cells across.
_OBJECT_CELLS = 8
_ROOM_FOR_AN_OBJECT = 1.5  # times its size, in a canvas that shows part of an image


class Measurements:
    def __init__(self, samples: list[Sample]) -> None:
        sizes = np.array([(sample.width, sample.height) for sample in samples], np.float32)
        self.long_sides = sizes.max(1)
        self.proportions = sizes / self.long_sides[:, None]
        counts = [len(sample.boxes) for sample in samples]
        boxes = np.concatenate([sample.boxes for sample in samples])
        plain = np.concatenate([sample.kinds for sample in samples]) == Kind.PLAIN
        # [N, 2]: each object's width and height, as fractions of its image's long side.
        self.shapes = ((boxes[:, 2:] - boxes[:, :2]) / np.repeat(self.long_sides, counts)[:, None])[plain]
        self.most_objects = max(counts)
        self.usual_objects = float(np.quantile(counts, 0.9))

    def _object_side(self, quantile: float) -> float:
        return float(np.quantile(np.sqrt(self.shapes.prod(1)), quantile))

    def image_size(self, preset: Preset) -> int:
        """The smallest size that leaves the small objects findable: time grows with its square."""
        needed = min(preset.object_side / max(self._object_side(0.05), 1e-6), np.median(self.long_sides))
        return padded_side(float(np.clip(needed, *preset.image_sizes)))

    def canvas(self, image_size: int, share: float = 1) -> tuple[int, int]:
        """A training batch's width and height: a share of the typical image's, with room for objects."""
        whole = np.median(self.proportions, 0)
        roomy = _ROOM_FOR_AN_OBJECT * np.quantile(self.shapes, 0.9, axis=0)
        cells = np.clip(roomy, share * whole, whole) * image_size / COARSEST_STRIDE
        width, height = (np.maximum(cells.round(), 2) * COARSEST_STRIDE).astype(int).tolist()
        return width, height

    def strides(self, image_size: int) -> list[int]:
        """Stride 4 is costly, so it is there only for sets with many tiny objects."""
        return [4, 8, 16, 32] if self._object_side(0.25) * image_size < 14 else [8, 16, 32]

    def anchors(self, image_size: int, strides: list[int]) -> list[list[list[float]]]:
        """For each stride, clusters of the objects that suit it, at the scales that training shows."""
        rng = np.random.default_rng(0)
        shapes = rng.choice(self.shapes, 5000) * image_size * rng.uniform(0.75, 1.3, (5000, 1))
        shapes = np.maximum(shapes, 2).astype(np.float32)
        levels = np.digitize(np.sqrt(shapes.prod(1)), _OBJECT_CELLS * np.array(strides[:-1]))
        count = _ANCHORS_IN_A_PYRAMID if len(strides) > 1 else _ANCHORS_ON_ONE_MAP
        anchors = []
        for level, stride in enumerate(strides):
            own = shapes[levels == level]
            clustered = cluster_shapes(own, count) if len(own) >= 50 else _plain_anchors(stride)
            # Anchors smaller than a cell would leave gaps, and an object in one would be taught to none.
            anchors.append(clustered.clip(min=stride).astype(float).round(1).tolist())
        return anchors

    def anchor_fit(self, image_size: int, anchors: list[list[list[float]]]) -> float:
        """The objects' mean IoU with their best anchor."""
        flat = np.array(anchors, np.float32).reshape(-1, 2)
        return float(shape_iou(self.shapes * image_size, flat).max(1).mean())

    def mosaic_share(self) -> float:
        """No mosaics where the typical object would seldom fit in a tile."""
        return 0.5 if self._object_side(0.5) < 0.3 else 0

    def rois(self, least: int) -> int:
        return max(least, padded_side(2 * self.usual_objects))


def _plain_anchors(stride: int) -> Floats:
    return np.array([[8, 4], [5.7, 5.7], [4, 8]], np.float32) * stride
