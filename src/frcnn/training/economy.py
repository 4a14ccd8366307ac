"""Makes each step cheaper where the time allows few: many small steps teach more than a few large ones."""

from dataclasses import dataclass, replace
from time import monotonic

import torch

from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.runtime.devices import Hardware, autocast

_PROBE_SIDE = 224
_STEP_PER_FORWARD_PASS = 3.3  # of the features alone
_SHARE_FOR_STEPS = 0.8  # of the time given


@dataclass(frozen=True)
class Economy:
    canvas_share: float = 1  # of an image's sides that a step shows
    frozen_stride: int = 0
    size_share: float = 1  # of the image size that the objects ask for
    rois_share: float = 1

    @property
    def pixel_cost(self) -> float:
        """Against an ordinary step's. Frozen layers have no backward pass."""
        return {0: 1, 8: 0.85, 16: 0.6}[self.frozen_stride]


# Each applies where the time allows fewer than so many ordinary steps. The last that applies is taken.
_CROPPED = Economy(canvas_share=0.7, rois_share=0.5)
_LADDER = {
    1000: _CROPPED,
    500: replace(_CROPPED, frozen_stride=8),
    120: replace(_CROPPED, canvas_share=0.6, frozen_stride=16, size_share=0.75),
}


def choose_economy(model: FasterRcnn, hardware: Hardware, seconds: float, pixels_a_step: int) -> Economy:
    step_seconds = _STEP_PER_FORWARD_PASS * _seconds_a_pixel(model, hardware) * pixels_a_step
    steps = _SHARE_FOR_STEPS * seconds / step_seconds
    return [Economy(), *(economy for most, economy in _LADDER.items() if steps < most)][-1]


@torch.no_grad()
def _seconds_a_pixel(model: FasterRcnn, hardware: Hardware) -> float:
    """The quickest of a few passes: the first prepares the kernels."""
    images = torch.zeros(2, _PROBE_SIDE, _PROBE_SIDE, 3)
    model.eval()
    times = []
    for _ in range(3):
        began = monotonic()
        with autocast(*hardware):
            model.features(images)
        times.append(monotonic() - began)
    return max(min(times), 1e-6) / images[..., 0].numel()
