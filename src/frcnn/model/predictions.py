"""What the two stages return. All have fixed shapes, and boxes are in the network's pixels."""

from typing import NamedTuple

from torch import Tensor


class Proposals(NamedTuple):
    boxes: Tensor  # [B, R, 4], best first
    scores: Tensor  # [B, R]
    valid: Tensor  # [B, R] bool


class Candidates(NamedTuple):
    """What the last NMS chooses from."""

    rois: Tensor  # [B, R, 4]: the proposals, best first
    proposed: Tensor  # [B, R] bool
    boxes: Tensor  # [B, R, K or 1, 4]
    scores: Tensor  # [B, R, K]


class Predictions(NamedTuple):
    """Each image's detections, best first."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D]
    labels: Tensor  # [B, D] int64, 0..K-1
    valid: Tensor  # [B, D] bool
    candidates: Candidates
