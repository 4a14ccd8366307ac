"""The one thread that runs the model. Requests that wait together are predicted together."""

from collections import deque
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

import numpy as np

from frcnn.config import DetectOptions
from frcnn.detections import Detections
from frcnn.images.decoding import ImageLike
from frcnn.inference.streaming import Streamer
from frcnn.utils.arrays import Floats

_MOST_AT_ONCE = 32


class _Job(NamedTuple):
    image: ImageLike
    thresholds: Floats  # [K]
    answer: Future[Detections]


class Worker:
    def __init__(self, predictor: Streamer, options: DetectOptions) -> None:
        self.predictor = predictor
        self.options = options
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        Thread(target=self._work, daemon=True).start()

    def submit(self, image: ImageLike, thresholds: Floats) -> Future[Detections]:
        job = _Job(image, thresholds, Future())
        job.answer.set_running_or_notify_cancel()  # so it cannot be cancelled under the thread
        self._jobs.put(job)
        return job.answer

    def _work(self) -> None:
        while True:
            jobs = [self._jobs.get()]  # nobody waits for company
            jobs += [self._jobs.get() for _ in range(min(self._jobs.qsize(), _MOST_AT_ONCE - 1))]
            self._answer(jobs)

    def _answer(self, jobs: list[_Job]) -> None:
        waiting = deque(jobs)
        # A higher threshold only takes results off the end, so the lowest serves them all.
        images = [job.image for job in jobs]
        lowest = np.min([job.thresholds for job in jobs], 0)
        try:
            for found in self.predictor.stream(
                images, lowest, self.options, lambda error: waiting.popleft().answer.set_exception(error)
            ):
                job = waiting.popleft()
                job.answer.set_result(found.above(job.thresholds))
        except Exception as error:  # one image's fault must cost the others nothing
            if len(jobs) == 1:
                jobs[0].answer.set_exception(error)
            else:
                for job in waiting:
                    self._answer([job])
