"""What predicting is for any kind of model: results in order, errors in their place, frames stamped."""

import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from frcnn.config import DetectOptions
from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike, TiffPage, file_pixels
from frcnn.inference.video import Frame
from frcnn.metrics.evaluation import Evidence, Trace, evidence_of
from frcnn.model.spec import ModelSpec
from frcnn.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from frcnn.utils.arrays import Floats, Ints
from frcnn.utils.console import progress
from frcnn.utils.threads import map_one_ahead

# Scoring wants the whole precision-recall curve.
_SCORING_CONFIDENCE = 0.005
_MOST_PIXELS_AHEAD = 100_000_000


class Request(NamedTuple):
    conf: float
    options: DetectOptions
    traced: bool = False


class Found(NamedTuple):
    boxes: Floats  # [N, 4], best first
    scores: Floats  # [N]
    labels: Ints  # [N]
    trace: Trace | None


Result = tuple[Detections, Trace | None]
Outcome = tuple[Found, tuple[int, int]] | FrcnnError  # with the image's width and height
Item = ImageLike | Frame | FrcnnError


class Streamer(ABC):
    spec: ModelSpec

    def stream(
        self,
        items: Iterable[Item],
        conf: float | Floats,
        options: DetectOptions,
        on_error: Callable[[FrcnnError], None] | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> Iterator[Detections]:
        """One result an image, in order. An unreadable image raises, or is passed to `on_error`.

        `conf` is the lowest score to keep, or each class's [K].
        """
        thresholds = np.full(len(self.spec.classes), conf, np.float32)
        work = partial(self._results, request=Request(float(thresholds.min()), options))
        results = group.map(work, list(items), self._block(options)) if group.world_size > 1 else work(items)
        for result in results:
            if not isinstance(result, FrcnnError):
                yield result[0].above(thresholds)
            elif on_error:
                on_error(result)
            else:
                raise result

    def for_scoring(
        self,
        samples: list[Sample],
        options: DetectOptions,
        group: ProcessGroup,
        traced: bool,
        should_stop: Callable[[], bool] | None = None,
    ) -> Iterable[tuple[Detections, Evidence | None]]:
        request = Request(_SCORING_CONFIDENCE, options, traced)

        def work(own: list[Sample]) -> Iterator[tuple[Detections, Evidence | None]]:
            results = self._results([sample.image for sample in own], request)
            for sample, result in zip(own, results, strict=True):
                if isinstance(result, FrcnnError):
                    raise result
                found, trace = result  # which is large, and so is reduced at once
                yield found, evidence_of(sample, trace) if trace else None

        results = group.map(work, samples, self._block(options), should_stop)
        return progress(results, total=len(samples), desc="Scoring")

    def _block(self, options: DetectOptions) -> int:
        """The images that a process takes at a time."""
        return 1

    @abstractmethod
    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        """One for each, in order."""

    def _results(self, items: Iterable[Item], request: Request) -> Iterator[Result | FrcnnError]:
        waiting: deque[Item] = deque()
        pixel_range = self.spec.resize_rule.pixel_range

        def images() -> Iterator[ImageLike | FrcnnError]:
            for item in items:
                waiting.append(item)
                yield item.image if isinstance(item, Frame) else item

        for outcome in self._outcomes(images(), request):
            item = waiting.popleft()
            if isinstance(outcome, FrcnnError):
                yield outcome
                continue
            found, (width, height) = outcome
            detections = Detections(*found[:3], self.spec.classes, width, height, _pixel_range=pixel_range)
            yield _stamped(detections, item), found.trace


def _stamped(found: Detections, item: Item) -> Detections:
    if isinstance(item, Frame):
        return replace(found, image=item.video, frame=item.index, time=item.time, picture=item.image)
    if isinstance(item, str | os.PathLike):
        return replace(found, image=str(item))
    if isinstance(item, TiffPage):
        return replace(found, image=item.file, frame=item.index)
    if isinstance(item, Image.Image | np.ndarray) or hasattr(item, "detach"):
        return replace(found, _in_memory=weakref.ref(item))
    return found


def read_large[Read](
    read: Callable[[ImageLike], Read], images: Iterable[ImageLike | FrcnnError]
) -> Iterator[Read | FrcnnError]:
    """Images to be tiled. The next is decoded meanwhile, unless it might not fit beside this one."""

    def fits(source: ImageLike | FrcnnError) -> bool:
        pixels = or_error(file_pixels, source)
        return isinstance(pixels, int) and pixels <= _MOST_PIXELS_AHEAD

    return map_one_ahead(partial(or_error, read), images, fits)


def or_error[Source, Read](read: Callable[[Source], Read], source: Source | FrcnnError) -> Read | FrcnnError:
    try:
        return source if isinstance(source, FrcnnError) else read(source)
    except FrcnnError as error:
        return error
