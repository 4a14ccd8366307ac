"""An exponential moving average (EMA) of the weights, which is what gets validated and saved."""

from copy import deepcopy

import torch

from frcnn.model.faster_rcnn import FasterRcnn

_SPAN = 0.05  # the average reaches back over about this share of the steps so far
_STRIDE = 4  # once it spans many steps, every fourth is sample enough


class ModelEma:
    def __init__(self, model: FasterRcnn) -> None:
        self.model = deepcopy(model).eval().requires_grad_(False)
        weights = model.state_dict()
        averages = self.model.state_dict()
        names = [name for name, value in weights.items() if value.is_floating_point()]
        self._weights = [weights[name] for name in names]
        self._averages = [averages[name] for name in names]

    def update(self, steps_done: int) -> None:
        span = 1 + _SPAN * steps_done
        stride = 1 if span < 2 * _STRIDE else _STRIDE
        if steps_done % stride == 0:
            torch._foreach_lerp_(self._averages, self._weights, stride / span)
