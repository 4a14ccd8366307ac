"""How far a run has got, by steps or by the clock, and what follows from that."""

import math
from collections.abc import Callable
from time import monotonic

_WARM_UP = 0.05
_FINAL_RATE = 0.02
_MOSAIC_UNTIL = 0.8  # the run ends on pictures like those it will be given


class Schedule:
    """Ends after `steps` steps or at `deadline`, whichever comes first."""

    def __init__(
        self, steps: int | None, deadline: float | None, clock: Callable[[], float] = monotonic
    ) -> None:
        self.steps, self.deadline, self.clock = steps, deadline, clock
        self.reserve = 0.0  # seconds before the deadline that the last validation needs
        self.progress = 0.0
        self.step = 0
        self.resume()

    def resume(self) -> None:
        """Call after a pause: it shortens the time left, but is not progress."""
        self._last_tick = self.clock()

    def advance(self) -> None:
        """Call after each step."""
        self.step += 1
        share = 1 / max(self.steps - self.step + 1, 1) if self.steps else 0.0  # of what was left
        if self.deadline is not None:
            now = self.clock()
            spent, left = now - self._last_tick, self.deadline - self.reserve - now
            share = max(share, spent / (spent + left) if left > spent else 1)
            self._last_tick = now
        self.progress = 1.0 if share == 1 else self.progress + share * (1 - self.progress)

    def seconds_left(self, step_seconds: float) -> float:
        by_steps = (self.steps - self.step) * step_seconds if self.steps else math.inf
        return min(by_steps, math.inf if self.deadline is None else max(self.deadline - self.clock(), 0))

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    def rate(self, drops: tuple[float, ...] | None = None) -> float:
        """The share of the peak learning rate: a linear warm-up, then tenfold `drops` or else a cosine."""
        if self.progress < _WARM_UP:
            return max(self.progress / _WARM_UP, _FINAL_RATE)
        if drops is not None:
            return 0.1 ** sum(self.progress >= drop for drop in drops)
        decayed = (self.progress - _WARM_UP) / (1 - _WARM_UP)
        return _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * decayed)) / 2

    def allows_mosaics(self, step: int) -> bool:
        """`step` is a little ahead, by however many batches are being prepared."""
        by_clock = 0 if self.deadline is None else self.progress
        return max(by_clock, step / (self.steps or math.inf)) < _MOSAIC_UNTIL
