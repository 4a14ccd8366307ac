"""What predicting is for any kind of model: results in order, errors in their place, frames stamped."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from frcnn.config import DetectSettings
from frcnn.console import progress
from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.model.spec import ModelSpec
from frcnn.structures import Detections, Found, Frame, ImageLike, Request, Trace

# Scoring wants the whole precision-recall curve.
_SCORING_CONFIDENCE = 0.005

Result = tuple[Detections, Trace | None]
Outcome = tuple[Found, tuple[int, int]] | FrcnnError  # with the image's width and height
Item = ImageLike | Frame | FrcnnError
Read = TypeVar("Read")


class Streamer(ABC):
    spec: ModelSpec

    def stream(
        self,
        items: Iterable[Item],
        conf: float,
        settings: DetectSettings,
        on_error: Callable[[FrcnnError], None] | None = None,
    ) -> Iterator[Detections]:
        """One result an image, in order. An unreadable image raises, or is passed to `on_error`."""
        return (detections for detections, _ in self._results(items, Request(conf, settings), on_error))

    def for_scoring(self, samples: list[Sample], settings: DetectSettings, traced: bool) -> Iterable[Result]:
        request = Request(_SCORING_CONFIDENCE, settings, traced)
        results = self._results([sample.image for sample in samples], request, None)
        return progress(results, total=len(samples), desc="Scoring")

    @abstractmethod
    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        """One for each, in order."""

    def _results(
        self, items: Iterable[Item], request: Request, on_error: Callable[[FrcnnError], None] | None
    ) -> Iterator[Result]:
        waiting: deque[Item] = deque()

        def images() -> Iterator[ImageLike | FrcnnError]:
            for item in items:
                waiting.append(item)
                yield item.picture if isinstance(item, Frame) else item

        for outcome in self._outcomes(images(), request):
            item = waiting.popleft()
            if not isinstance(outcome, FrcnnError):
                found, size = outcome
                yield _stamped(Detections(*found[:3], self.spec.classes, *size), item), found.trace
            elif on_error:
                on_error(outcome)
            else:
                raise outcome


def _stamped(found: Detections, item: Item) -> Detections:
    if isinstance(item, Frame):
        return replace(found, image=item.video, frame=item.index, time=item.time, picture=item.picture)
    return replace(found, image=str(item)) if isinstance(item, str | os.PathLike) else found


def or_error(read: Callable[[ImageLike], Read], source: ImageLike | FrcnnError) -> Read | FrcnnError:
    try:
        return source if isinstance(source, FrcnnError) else read(source)
    except FrcnnError as error:
        return error
