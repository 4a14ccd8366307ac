"""Samples a fixed number of positive and negative examples from each image."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sampled(NamedTuple):
    places: Tensor  # [B, S] int64
    positive: Tensor  # [B, S] bool
    valid: Tensor  # [B, S] bool: false where an image had too few examples


def sample(positive: Tensor, negative: Tensor, count: int, positive_share: float) -> Sampled:
    """Picks from masks [B, N] at random: positives up to their share of `count`, negatives for the rest."""
    candidates = positive.shape[1]
    count = min(count, candidates)
    # The images share their keys, so each samples the same in any batch.
    keys = torch.rand(candidates, device=positive.device)
    quota = torch.where(positive, keys, -1).topk(int(count * positive_share), sorted=False).indices
    positive = positive & torch.zeros_like(positive).scatter(1, quota, True)
    usable = positive | negative
    places = torch.where(usable, keys + 2 * positive, -1).topk(count).indices
    return Sampled(places, positive.gather(1, places), usable.gather(1, places))
