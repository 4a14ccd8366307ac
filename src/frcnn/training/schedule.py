"""Moves a run's progress on, by steps or by the clock, and says what follows from it."""

import math
from collections.abc import Callable
from time import monotonic

from frcnn.training.state import TrainState

_WARM_UP = 0.05
_FINAL_LR_SCALE = 0.02
_MOSAIC_UNTIL = 0.8  # the run ends on images like those it will be given


class Schedule:
    """Ends after `steps` steps or at `deadline`, whichever comes first."""

    def __init__(
        self,
        state: TrainState,
        steps: int | None,
        deadline: float | None,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.state = state
        self.steps = steps
        self.deadline = deadline
        self.clock = clock
        self.restart_clock()

    def restart_clock(self) -> None:
        """Call after a pause: it shortens the time left, but is not progress."""
        self._last_tick = self.clock()

    def advance(self, reserve: float = 0) -> None:
        """Counts a step. The schedule ends `reserve` seconds before the deadline."""
        state = self.state
        state.step += 1
        state.epoch.steps += 1
        share = 1 / max(self.steps - state.step + 1, 1) if self.steps else 0.0  # of what was left
        if self.deadline is not None:
            now = self.clock()
            spent = now - self._last_tick
            left = self.deadline - reserve - now
            share = max(share, spent / (spent + left) if left > spent else 1)
            self._last_tick = now
        state.progress = 1.0 if share == 1 else state.progress + share * (1 - state.progress)

    def seconds_left(self, step_seconds: float) -> float:
        by_steps = (self.steps - self.state.step) * step_seconds if self.steps else math.inf
        by_clock = math.inf if self.deadline is None else max(self.deadline - self.clock(), 0)
        return min(by_steps, by_clock)

    def lr_scale(self, drops: tuple[float, ...] | None = None) -> float:
        """The share of the peak learning rate: a linear warm-up, then tenfold `drops` or else a cosine."""
        progress = self.state.progress
        if progress < _WARM_UP:
            return max(progress / _WARM_UP, _FINAL_LR_SCALE)
        if drops is not None:
            return 0.1 ** sum(progress >= drop for drop in drops)
        decayed = (progress - _WARM_UP) / (1 - _WARM_UP)
        return _FINAL_LR_SCALE + (1 - _FINAL_LR_SCALE) * (1 + math.cos(math.pi * decayed)) / 2

    def allows_mosaics(self, step: int) -> bool:
        """`step` is a little ahead, by however many batches are being prepared."""
        by_clock = 0 if self.deadline is None else self.state.progress
        by_steps = step / self.steps if self.steps else 0
        return max(by_clock, by_steps) < _MOSAIC_UNTIL
