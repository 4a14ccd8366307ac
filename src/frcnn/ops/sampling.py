"""Draws a fixed number of positive and negative examples from each image."""

from typing import NamedTuple

import torch
from torch import Tensor


class Drawn(NamedTuple):
    places: Tensor  # [B, S] int64
    positive: Tensor  # [B, S] bool
    valid: Tensor  # [B, S] bool: false where an image had too few examples


def draw(positive: Tensor, negative: Tensor, count: int, positive_share: float) -> Drawn:
    """Picks from masks [B, N] at random: positives up to their share of `count`, negatives for the rest."""
    batch, candidates = positive.shape
    count = min(count, candidates)
    # Drawn candidate by candidate, so padding appended to a row leaves the keys before it as they were.
    keys = torch.rand(candidates, batch, device=positive.device).T
    quota = torch.where(positive, keys, -1).topk(int(count * positive_share), sorted=False).indices
    positive = positive & torch.zeros_like(positive).scatter(1, quota, True)
    usable = positive | negative
    places = torch.where(usable, keys + 2 * positive, -1).topk(count).indices
    return Drawn(places, positive.gather(1, places), usable.gather(1, places))
