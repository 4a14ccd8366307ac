"""Any timm model, as a source of feature maps at given strides."""

import math
from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.errors import FrcnnError, did_you_mean, first_line


def published_config(name: str) -> Any:
    """timm's record of `architecture` or `architecture.tag`: its pixel statistics and input size."""
    architecture = name.partition(".")[0]
    # Only built-in names: timm would fetch `hf-hub:...`, and a model file must load offline.
    if ":" in name or not timm.is_model(architecture):
        hint = did_you_mean(architecture, timm.list_models())
        raise FrcnnError(f"backbone {name!r} is not a timm model{hint}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = ", ".join(timm.list_pretrained(f"{architecture}.*"))
        raise FrcnnError(f"backbone {name!r} has no such weights; timm has: {known}") from None


class Backbone(nn.Module):
    def __init__(self, name: str, strides: Sequence[int], side: int, pretrained: bool) -> None:
        """`side` bounds the input's width and height."""
        super().__init__()
        self.strides = strides
        # Transformers with position tables are built for one size: they get a padded square.
        self.square = side if published_config(name).fixed_input_size else None
        options: dict[str, Any] = {"img_size": side} if self.square else {}
        try:
            self.body = timm.create_model(name, features_only=True, **options).eval()
            reductions = self.body.feature_info.reduction()
            # For each stride, the deepest of the maps whose own stride is nearest.
            deepest_first = range(len(reductions))[::-1]
            self.picks = [
                min(deepest_first, key=lambda i: abs(math.log2(reductions[i] / s))) for s in strides
            ]
            with torch.no_grad():
                self.channels = [level.shape[1] for level in self(self._blank())]
        except (RuntimeError, TypeError, ValueError, AssertionError, AttributeError) as error:
            raise FrcnnError(
                f"backbone {name!r} gives no feature maps for {side} px images: {first_line(error)}"
            ) from error
        if pretrained:
            try:
                self.body = timm.create_model(name, features_only=True, pretrained=True, **options).eval()
            except Exception as error:  # the hub client, its HTTP library and timm each raise their own
                raise FrcnnError(
                    f"could not get the weights of backbone {name!r} from huggingface.co; connect once, or "
                    f"train from scratch with --no-pretrained ({first_line(error)})"
                ) from error

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, 3, H, W] -> one [B, channels, H / stride, W / stride] for each stride."""
        height, width = images.shape[2:]
        if self.square:
            images = F.pad(images, (0, self.square - width, 0, self.square - height))
        maps = self._all_maps(images)
        levels = []
        for pick, stride in zip(self.picks, self.strides, strict=True):
            level, size = maps[pick], (images.shape[2] // stride, images.shape[3] // stride)
            if level.shape[2:] != size:
                level = F.interpolate(level, size, mode="bilinear")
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
        return next(self.parameters()).new_zeros(1, 3, side, side)
