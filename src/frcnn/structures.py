"""What a prediction returns, and the sizes that images take on their way to the network."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.config import DetectSettings
from frcnn.extras import needing

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
Box = tuple[float, float, float, float]
Sizing = Callable[[int, int], tuple[int, int]]  # from an image's width and height to new ones
ImageLike = str | Path | IO[bytes] | Image.Image | NDArray[Any]

COARSEST_STRIDE = 32
PADDING_GREY = 114


def padded_side(side: float) -> int:
    """The next length that every pyramid stride divides."""
    return int(-(-side // COARSEST_STRIDE)) * COARSEST_STRIDE


def padded_size(sizes: Iterable[tuple[int, ...]]) -> tuple[int, int]:
    """The padded width and height that hold images of all these widths and heights."""
    width, height = (padded_side(max(sides)) for sides in zip(*sizes, strict=True))
    return width, height


def fitted_size(
    width: float, height: float, long_side: int, short_side: int | None = None, floor: bool = False
) -> tuple[int, int]:
    """Width and height at the largest scale that keeps both sides within their limits."""
    scale = min(long_side / max(width, height), (short_side or long_side) / min(width, height))
    across, down = (max(1, int(side * scale) if floor else round(side * scale)) for side in (width, height))
    return across, down


class Trace(NamedTuple):
    """What the two stages made of one image before the last NMS, in the original's pixels."""

    regions: Floats  # [R, 4]: the proposals
    ranks: Ints  # [R]: each one's place, from 0, among those of its image or tile
    boxes: Floats  # [R, K or 1, 4]: as the second stage refined them
    scores: Floats  # [R, K]


class Request(NamedTuple):
    conf: float
    settings: DetectSettings
    traced: bool = False


class Found(NamedTuple):
    boxes: Floats  # [N, 4], best first
    scores: Floats  # [N]
    labels: Ints  # [N]
    trace: Trace | None


@dataclass(frozen=True)
class Frame:
    picture: Image.Image
    video: str  # the file or the camera
    index: int
    time: float  # in seconds since the first frame


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first. Index it with a mask, a slice or a position."""

    boxes: Floats  # [N, 4]: x1 y1 x2 y2 in the upright original's pixels
    scores: Floats  # [N]
    labels: Ints  # [N]: positions in `classes`
    classes: list[str] = field(repr=False)
    width: int
    height: int
    image: str | None = None  # the file, if it came from one
    # For a frame of a video: its index from 0, its time in seconds and, from `stream`, the frame itself.
    frame: int | None = None
    time: float | None = None
    picture: Image.Image | None = field(default=None, repr=False)

    @property
    def names(self) -> list[str]:
        """Each detection's class name."""
        return [self.classes[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn predict --json` prints for the image."""
        boxes = self.boxes.astype(float).round(2).tolist()
        scores = self.scores.astype(float).round(5).tolist()
        rows = zip(boxes, self.names, scores, strict=True)
        detections = [{"box": box, "label": name, "score": score} for box, name, score in rows]
        moment = {} if self.time is None else {"frame": self.frame, "time": round(self.time, 4)}
        return {
            "image": self.image,
            **moment,
            "width": self.width,
            "height": self.height,
            "detections": detections,
        }

    def to_pandas(self) -> Any:
        """A `DataFrame` with a row for each detection. Those of many images join with `pandas.concat`."""
        with needing("pandas", "to_pandas"):
            import pandas

        moment = {} if self.time is None else {"frame": self.frame, "time": self.time}
        corners = dict(zip(("x1", "y1", "x2", "y2"), self.boxes.T, strict=True))
        names = pandas.Series(self.names, dtype=str)
        return pandas.DataFrame(
            {"image": self.image, **moment, **corners, "label": names, "score": self.scores}
        )

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names under `class_name`."""
        with needing("supervision", "to_supervision"):
            import supervision

        return supervision.Detections(
            self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def draw(self, image: ImageLike | None = None) -> Image.Image:
        """A copy of the image with boxes, names and scores. Pass `image` unless it came from a file."""
        from frcnn.data.images import load_image
        from frcnn.drawing import draw_boxes
        from frcnn.errors import FrcnnError

        source = (self.image if self.frame is None else self.picture) if image is None else image
        if source is None:
            raise FrcnnError(
                "these detections came neither from an image file nor from stream(): pass the image to draw()"
            )
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        return draw_boxes(load_image(source), self.boxes, self.labels, captions)
