"""Reads the losses: sums them for the epoch, reports skipped steps, and ends a run that has diverged."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from frcnn.errors import FrcnnError
from frcnn.training.state import TrainState
from frcnn.utils.console import listed_images, log

_WINDOW = 20  # steps. Reading a loss waits for the device, so this is also how often they are read
_FEWEST_TO_JUDGE_BY = 3
_IMAGES_SHOWN = 8
_MOST_GROWTH = 100  # times the first step's loss, which is an untrained model's


class Diverged(FrcnnError):
    pass


class LossMeter:
    def __init__(
        self, state: TrainState, names: Sequence[str], images_of: Callable[[int], list[str]]
    ) -> None:
        self.state = state
        self.names = names
        self.images_of = images_of
        self._unread: list[Tensor] = []

    def add(self, losses: dict[str, Tensor]) -> None:
        """Those of the step that the state has just counted."""
        self._unread.append(torch.stack([losses[name] for name in self.names]))
        if len(self._unread) == _WINDOW:
            self.read()

    def epoch_means(self) -> dict[str, float]:
        self.read()
        epoch = self.state.epoch
        steps = (epoch.steps - epoch.skipped) or math.nan
        return {name: total / steps for name, total in zip(self.names, epoch.loss_sums, strict=True)}

    def read(self) -> None:
        """Brings the state up to date."""
        if not self._unread:
            return
        state = self.state
        epoch = state.epoch
        losses = torch.stack(self._unread).cpu().double()  # [steps, losses]
        self._unread = []
        finite = losses.isfinite().all(1)
        earlier = torch.tensor(epoch.loss_sums or 0, dtype=torch.float64)
        epoch.loss_sums = (earlier + losses[finite].sum(0)).tolist()

        failed = ((~finite).nonzero()[:, 0] + state.step - len(losses)).tolist()
        epoch.skipped += len(failed)
        state.failed = [step for step in state.failed + failed if step >= state.step - _WINDOW]
        self._require_progress()
        self._require_no_explosion(losses[finite].sum(1).tolist())
        for step in failed:
            images = listed_images(self.images_of(step), _IMAGES_SHOWN)
            log.warning(f"Step {step + 1} was skipped: the loss was not finite on its {images}")

    def _require_progress(self) -> None:
        state = self.state
        recent = min(state.step, _WINDOW)
        skipped = len(state.failed)
        if skipped > recent / 2 and (skipped >= _FEWEST_TO_JUDGE_BY or state.progress >= 1):
            shown = Counter(image for step in state.failed for image in self.images_of(step))
            suspects = listed_images([image for image, _ in shown.most_common()], _IMAGES_SHOWN)
            raise Diverged(
                f"the loss was not finite in {skipped} of the last {recent} steps; try a lower lr, "
                f"or check their {suspects}"
            )

    def _require_no_explosion(self, totals: list[float]) -> None:
        if not totals:
            return
        if self.state.first_loss is None:
            self.state.first_loss = totals[0]
        first = self.state.first_loss
        mean = sum(totals) / len(totals)
        if mean > _MOST_GROWTH * max(first, 1):
            raise Diverged(
                f"training diverged: by step {self.state.step:,}, the loss had grown from {first:.3g} to "
                f"{mean:.3g}; try a lower lr"
            )
