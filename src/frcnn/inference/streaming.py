"""What predicting is for any kind of model: results in order, errors in their place, frames stamped."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from frcnn.config import DetectSettings
from frcnn.console import progress
from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.metrics.examination import Evidence, evidence_of
from frcnn.model.spec import ModelSpec
from frcnn.structures import Detections, Found, Frame, ImageLike, Request, Trace
from frcnn.team.members import current_team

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
        work, team = partial(self._results, request=Request(conf, settings)), current_team.get()
        results = team.mapped(work, list(items), self._block(settings)) if team.size > 1 else work(items)
        for result in results:
            if not isinstance(result, FrcnnError):
                yield result[0]
            elif on_error:
                on_error(result)
            else:
                raise result

    def for_scoring(
        self, samples: list[Sample], settings: DetectSettings, traced: bool, enough: Callable[[], bool] = bool
    ) -> Iterable[tuple[Detections, Evidence | None]]:
        def work(own: list[Sample]) -> Iterator[tuple[Detections, Evidence | None]]:
            request = Request(_SCORING_CONFIDENCE, settings, traced)
            for sample, result in zip(own, self._results([s.image for s in own], request), strict=True):
                if isinstance(result, FrcnnError):
                    raise result
                found, trace = result  # which is large, and so is reduced at once
                yield found, evidence_of(sample, trace) if trace else None

        results = current_team.get().mapped(work, samples, self._block(settings), enough)
        return progress(results, total=len(samples), desc="Scoring")

    def _block(self, settings: DetectSettings) -> int:
        """The images that a process takes at a time."""
        return 1

    @abstractmethod
    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        """One for each, in order."""

    def _results(self, items: Iterable[Item], request: Request) -> Iterator[Result | FrcnnError]:
        waiting: deque[Item] = deque()

        def images() -> Iterator[ImageLike | FrcnnError]:
            for item in items:
                waiting.append(item)
                yield item.picture if isinstance(item, Frame) else item

        for outcome in self._outcomes(images(), request):
            item = waiting.popleft()
            if isinstance(outcome, FrcnnError):
                yield outcome
            else:
                found, size = outcome
                yield _stamped(Detections(*found[:3], self.spec.classes, *size), item), found.trace


def _stamped(found: Detections, item: Item) -> Detections:
    if isinstance(item, Frame):
        return replace(found, image=item.video, frame=item.index, time=item.time, picture=item.picture)
    return replace(found, image=str(item)) if isinstance(item, str | os.PathLike) else found


def or_error(read: Callable[[ImageLike], Read], source: ImageLike | FrcnnError) -> Read | FrcnnError:
    try:
        return source if isinstance(source, FrcnnError) else read(source)
    except FrcnnError as error:
        return error
