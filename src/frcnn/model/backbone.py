"""Any timm model, as a source of feature maps at given strides."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.errors import FrcnnError, first_line
from frcnn.images.sizes import COARSEST_STRIDE
from frcnn.model.timm_models import Pretrained, create_timm_model, published_config


def required_side(name: str, side: int) -> int | None:
    """None if the model takes images of any shape; else the square size to run it at, `side` if it can."""
    published = published_config(name)
    squares = [side, published.input_size[-1]]
    for choice in squares if published.fixed_input_size else [None, *squares]:
        try:
            backbone = Backbone(name, [COARSEST_STRIDE], side, choice)
            with torch.no_grad():
                backbone(torch.zeros(1, 3, COARSEST_STRIDE, min(3 * COARSEST_STRIDE, side)))
        except (RuntimeError, TypeError, ValueError, AssertionError, AttributeError) as error:
            cause = first_line(error)
        else:
            return choice
    raise FrcnnError(f"backbone {name!r} gives no feature maps: {cause}")


class Backbone(nn.Module):
    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        side: int,
        square: int | None,
        pretrained: Pretrained | None = None,
    ) -> None:
        """With `square`, images are padded to `side` both ways, then shown at `square` pixels."""
        super().__init__()
        self.strides = strides
        self.side = side
        self.square = square
        published = published_config(pretrained.name if pretrained else name)
        options = {}
        if published.fixed_input_size and square != published.input_size[-1]:
            options["img_size"] = square
        self.body = create_timm_model(name, pretrained, features_only=True, **options)
        shrunk = side / (square or side)
        reductions = [reduction * shrunk for reduction in self.body.feature_info.reduction()]
        # For each stride, the deepest of the maps whose own stride is nearest.
        deepest_first = range(len(reductions))[::-1]
        self.picks = [min(deepest_first, key=lambda i: abs(math.log2(reductions[i] / s))) for s in strides]
        with torch.no_grad():
            maps = self._all_maps(self._blank())
        self.channels = [maps[pick].shape[1] for pick in self.picks]

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, 3, H, W] -> one [B, channels, H / stride, W / stride] for each stride."""
        height, width = images.shape[2:]
        if self.square:
            images = F.pad(images, (0, self.side - width, 0, self.side - height))
        maps = self._all_maps(_resized(images, self.square, self.square) if self.square else images)
        levels = []
        for pick, stride in zip(self.picks, self.strides, strict=True):
            level = _resized(maps[pick], images.shape[2] // stride, images.shape[3] // stride)
            levels.append(level[:, :, : height // stride, : width // stride])
        return levels

    def early_layers(self, stride: int) -> list[nn.Module]:
        """The layers that produce the maps up to `stride`, found by following the gradient."""
        reductions = self.body.feature_info.reduction()
        maps = zip(self._all_maps(self._blank()), reductions, strict=True)
        early = [level.sum() for level, reduction in maps if reduction <= stride]
        if not early:
            return []
        torch.stack(early).sum().backward()
        layers = [m for m in self.body.modules() if any(p.grad is not None for p in m.parameters(False))]
        self.zero_grad()
        return layers

    def _all_maps(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        return [level.permute(0, 3, 1, 2) if channels_last else level for level in maps]

    def _blank(self) -> Tensor:
        side = self.square or 128
        return torch.zeros(1, 3, side, side)


def _resized(maps: Tensor, height: int, width: int) -> Tensor:
    if maps.shape[2:] == (height, width):
        return maps
    return F.interpolate(maps, (height, width), mode="bilinear")
