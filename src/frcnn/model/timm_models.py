"""timm's models, with weights that are random, downloaded, or from a file."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch

from frcnn.errors import FrcnnError, did_you_mean, first_line


class Pretrained(NamedTuple):
    """Where a backbone's weights come from."""

    name: str  # timm's: `architecture` or `architecture.tag`
    file: Path | None = None  # holds them, in place of the download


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


def create_timm_model(architecture: str, pretrained: Pretrained | None, **options: Any) -> Any:
    published = published_config(pretrained.name if pretrained else architecture)
    if pretrained is None:
        return timm.create_model(architecture, pretrained=False, **options).eval()
    if pretrained.file:
        return _from_file(pretrained.name, pretrained.file.expanduser(), options)
    try:
        return timm.create_model(pretrained.name, pretrained=True, **options).eval()
    except Exception as error:  # the hub client, its HTTP library and timm each raise their own
        raise FrcnnError(
            f"could not get the weights of backbone {pretrained.name!r}; connect once, or fetch "
            f"model.safetensors from huggingface.co/{published.hf_hub_id or 'timm'} and give it as "
            f"--backbone-weights FILE, or train from scratch with --no-pretrained ({first_line(error)})"
        ) from error


def _from_file(name: str, path: Path, options: dict[str, Any]) -> Any:
    if not path.is_file():
        raise FrcnnError(f"{path}: no such file")
    options = options | {"pretrained_cfg_overlay": {"file": str(path), "custom_load": False}}
    try:
        model = timm.create_model(name, pretrained=True, **options)
        twin = timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # safetensors, torch and timm each raise their own
        raise FrcnnError(f"{path}: these are not weights of {name} ({first_line(error)})") from None
    # timm may skip what a file lacks. That stays random, and so differs between two models.
    if not all(map(torch.equal, model.parameters(), twin.parameters(), strict=True)):
        raise FrcnnError(f"{path}: these are not weights of {name}, or not all of them")
    return model.eval()
