"""Reads the losses: sums them for the epoch, reports skipped steps, and ends a run that keeps failing."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from frcnn.console import log
from frcnn.errors import FrcnnError
from frcnn.training.checkpoint import Progress
from frcnn.training.inventory import named

_WINDOW = 20  # steps. Reading a loss waits for the device, so this is also how often they are read
_FEWEST_TO_JUDGE_BY = 3
_IMAGES_SHOWN = 8


class KeepsFailing(FrcnnError):
    pass


class LossTally:
    def __init__(self, progress: Progress, images_of: Callable[[int], list[str]]) -> None:
        self.progress, self.images_of = progress, images_of
        self._unread: list[Tensor] = []

    def add(self, losses: Tensor) -> None:
        """[4], of the step that `progress` has just counted."""
        self._unread.append(losses)
        if len(self._unread) == _WINDOW:
            self.read()

    def read(self) -> None:
        progress, epoch, unread, self._unread = self.progress, self.progress.epoch, self._unread, []
        if not unread:
            return
        losses = torch.stack(unread).cpu().double()
        finite = losses.isfinite().all(1)
        failed = ((~finite).nonzero()[:, 0] + progress.step - len(losses)).tolist()
        epoch.loss_sums = (torch.tensor(epoch.loss_sums).double() + losses[finite].sum(0)).tolist()
        epoch.steps, epoch.skipped = epoch.steps + len(losses), epoch.skipped + len(failed)
        progress.failed = [step for step in progress.failed + failed if step >= progress.step - _WINDOW]

        recent, skipped = min(progress.step, _WINDOW), len(progress.failed)
        if skipped > recent / 2 and (skipped >= _FEWEST_TO_JUDGE_BY or progress.share >= 1):
            shown = Counter(image for step in progress.failed for image in self.images_of(step))
            raise KeepsFailing(
                f"the loss was not finite in {skipped} of the last {recent} steps; try a lower lr, or check "
                f"their {named([image for image, _ in shown.most_common()], _IMAGES_SHOWN)}"
            )
        for step in failed:
            images = named(self.images_of(step), _IMAGES_SHOWN)
            log.warning(f"Step {step + 1} was skipped: the loss was not finite on its {images}")
