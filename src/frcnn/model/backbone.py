"""Any timm model, as a source of feature maps at given strides."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.errors import FrcnnError, did_you_mean, first_line
from frcnn.structures import COARSEST_STRIDE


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


def create_timm_model(name: str, pretrained: bool | Path, **options: Any) -> Any:
    """`pretrained` may be the file that holds the weights."""
    published = published_config(name)
    if isinstance(pretrained, Path):
        return _from_file(name, pretrained.expanduser(), options)
    try:
        return timm.create_model(name, pretrained=pretrained, **options).eval()
    except Exception as error:  # the hub client, its HTTP library and timm each raise their own
        if not pretrained:
            raise
        raise FrcnnError(
            f"could not get the weights of backbone {name!r}; connect once, or fetch model.safetensors from "
            f"huggingface.co/{published.hf_hub_id or 'timm'} and give it as --backbone-weights FILE, "
            f"or train from scratch with --no-pretrained ({first_line(error)})"
        ) from error


def _from_file(name: str, path: Path, options: dict[str, Any]) -> Any:
    if not path.is_file():
        raise FrcnnError(f"{path}: no such file")
    source = {"file": str(path), "custom_load": False}
    try:
        model, twin = (timm.create_model(name, True, pretrained_cfg_overlay=source, **options) for _ in "12")
    except Exception as error:  # safetensors, torch and timm each raise their own
        raise FrcnnError(f"{path}: these are not weights of {name} ({first_line(error)})") from None
    # timm may pass over what a file lacks. That stays random, and so differs between two models.
    if not all(map(torch.equal, model.parameters(), twin.parameters())):
        raise FrcnnError(f"{path}: these are not weights of {name}, or not all of them")
    return model.eval()


def required_side(name: str, side: int) -> int | None:
    """None if the model takes images of any shape; else the square size to run it at, `side` if it can."""
    published = published_config(name)
    for choice in [*([] if published.fixed_input_size else [None]), side, published.input_size[-1]]:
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
        pretrained: bool | Path = False,
    ) -> None:
        """With `square`, images are padded to `side` both ways, then shown at `square` pixels."""
        super().__init__()
        self.strides, self.side, self.square = strides, side, square
        published = published_config(name)
        options = (
            {"img_size": square} if published.fixed_input_size and square != published.input_size[-1] else {}
        )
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
        return [
            _resized(maps[pick], images.shape[2] // s, images.shape[3] // s)[
                :, :, : height // s, : width // s
            ]
            for pick, s in zip(self.picks, self.strides, strict=True)
        ]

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
    return (
        maps if maps.shape[2:] == (height, width) else F.interpolate(maps, (height, width), mode="bilinear")
    )
