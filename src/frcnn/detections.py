"""What a prediction returns."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike, TiffPage, load_fitted, load_image
from frcnn.images.depth import PixelRange
from frcnn.images.drawing import draw_boxes
from frcnn.images.sizes import PADDING_GREY, fitted_size
from frcnn.utils.arrays import Floats, Ints
from frcnn.utils.extras import needing

NO_ID = -1
_NOTEBOOK_SIDE = 1024


class Names(list[str]):
    """A list that, compared with one name, gives a mask: `found[found.names == "cat"]`."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first. Index it with a mask, a slice or a position.

    Example:
        found = detector.predict("photo.jpg")
        found[found.scores > 0.8].draw().save("confident.jpg")
    """

    boxes: Floats  # [N, 4]: x1 y1 x2 y2 in the upright original's pixels
    scores: Floats  # [N]
    labels: Ints  # [N]: positions in `classes`
    classes: list[str] = field(repr=False)
    width: int
    height: int
    image: str | None = None  # the file, if it came from one
    # For a frame of a video: its index from 0, its time in seconds and, from `stream`, the frame itself.
    # A page of a TIFF stack has only the index.
    frame: int | None = None
    time: float | None = None
    picture: Image.Image | None = field(default=None, repr=False)
    ids: Ints | None = None  # [N], with `track`. NO_ID for an object that was seen in one frame only
    # An array or a PIL image, for a notebook. Weak, or a list of results would keep every image alive.
    _in_memory: weakref.ref[Any] | None = field(default=None, repr=False)
    _pixel_range: PixelRange | None = field(default=None, repr=False)  # the model's

    @property
    def names(self) -> Names:
        """Each detection's class name."""
        return Names(self.classes[label] for label in self.labels)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        if isinstance(index, bool | np.bool_):
            raise FrcnnError(f"index detections with a mask that has a value for each, and not with {index}")
        rows = np.atleast_1d(np.arange(len(self))[index])
        ids = None if self.ids is None else self.ids[rows]
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows], ids=ids
        )

    def above(self, thresholds: Floats) -> Detections:
        """Those that reach their class's threshold [K]."""
        return self[self.scores >= thresholds[self.labels]]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_memory": None}

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn predict --json` prints for the image."""
        boxes = self.boxes.astype(float).round(2).tolist()
        scores = self.scores.astype(float).round(5).tolist()
        rows = zip(boxes, self.names, scores, strict=True)
        detections = [{"box": box, "label": name, "score": score} for box, name, score in rows]
        for entry, number in zip(detections, [] if self.ids is None else self.ids.tolist(), strict=False):
            entry["id"] = None if number == NO_ID else number
        moment = {key: round(value, 4) for key, value in self._moment().items()}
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

        corners = dict(zip(("x1", "y1", "x2", "y2"), self.boxes.T, strict=True))
        names = pandas.Series(list(self.names), dtype=str)
        ids = {} if self.ids is None else {"id": self.ids}
        return pandas.DataFrame(
            {"image": self.image, **self._moment(), **corners, "label": names, "score": self.scores, **ids}
        )

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names under `class_name`."""
        with needing("supervision", "to_supervision"):
            import supervision

        return supervision.Detections(
            self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            tracker_id=None if self.ids is None else self.ids.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def draw(self, image: ImageLike | None = None) -> Image.Image:
        """A copy of the image with boxes, names and scores. Pass `image` unless it came from a file."""
        return self._drawn_on(self._loaded(image), scale=1)

    def crops(self, image: ImageLike | None = None) -> list[Image.Image]:
        """Each object, cut out of the image. Pass `image` as for `draw`."""
        whole = self._loaded(image) if len(self) else None
        corners = np.hstack([np.floor(self.boxes[:, :2]), np.ceil(self.boxes[:, 2:])]).astype(int).tolist()
        return [whole.crop(tuple(box)) for box in corners if whole]

    def _loaded(self, image: ImageLike | None) -> Image.Image:
        source = self._own_image() if image is None else image
        if source is None:
            raise FrcnnError(
                "these detections came neither from an image file nor from stream(): pass the image to draw()"
            )
        return load_image(source, self._pixel_range)

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows. If the image is gone, the boxes are drawn on grey."""
        size = fitted_size(self.width, self.height, min(_NOTEBOOK_SIDE, max(self.width, self.height)))
        image = Image.new("RGB", size, (PADDING_GREY,) * 3)
        source = self._in_memory() if self._in_memory else self._own_image()
        if source is not None:
            with suppress(FrcnnError):
                image, _ = load_fitted(source, max(size), self._pixel_range)
        file = BytesIO()
        self._drawn_on(image, scale=max(size) / max(self.width, self.height)).save(file, "JPEG", quality=90)
        return file.getvalue()

    def _moment(self) -> dict[str, float]:
        return {
            key: value for key, value in (("frame", self.frame), ("time", self.time)) if value is not None
        }

    def _own_image(self) -> ImageLike | None:
        if self.time is not None:
            return self.picture
        return self.image if self.image is None or self.frame is None else TiffPage(self.image, self.frame)

    def _drawn_on(self, image: Image.Image, scale: float) -> Image.Image:
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        brief = None
        if self.ids is not None:
            brief = ["" if number == NO_ID else f"#{number}" for number in self.ids]
            captions = [f"{mark} {caption}" for mark, caption in zip(brief, captions, strict=True)]
        return draw_boxes(image, self.boxes * scale, self.labels, captions, brief, self.classes)


class SourceKey:
    """Numbers the sources of a stream of results, for `groupby`. A video's frames share a number."""

    def __init__(self, joins_stills: bool = False) -> None:
        """With `joins_stills`, images that follow each other are one source too."""
        self._joins_stills = joins_stills
        self._last: Detections | None = None
        self._number = 0

    def __call__(self, found: Detections) -> int:
        last = self._last
        if last is None or last.frame is None or found.frame is None:
            goes_on = self._joins_stills and last is not None and last.frame is found.frame
        else:
            goes_on = found.image == last.image and found.frame > last.frame
        self._last = found
        self._number += not goes_on
        return self._number
