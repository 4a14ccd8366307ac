"""A copy of a model whose layers are rearranged to predict faster, with the same results."""

from copy import deepcopy

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.ops.winograd import WinogradConv, gains_from_winograd
from frcnn.runtime.self_check import relative_error

_PROBE_SIDE = 64
_FOLDING_TOLERANCE = 0.01  # a GPU's float32 convolutions keep ten bits


@torch.no_grad()
def for_inference(original: FasterRcnn, dtype: torch.dtype) -> FasterRcnn:
    model = deepcopy(original).eval()
    if model.backbone_batch_norms() and not _fold_batch_norm(model):
        model = deepcopy(original).eval()
    head = [model.head.convs, model.head.hidden] if model.head else []
    use_winograd = model.pixel_mean.is_cpu and dtype == torch.float32
    for part in filter(None, (model.backbone, model.foundation, model.neck, model.rpn, *head)):
        for name, layer in list(part.named_modules()):
            if use_winograd and gains_from_winograd(layer):
                part.set_submodule(name, WinogradConv(layer))
            elif type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(dtype)  # or autocast would convert it on every call
    return model


def _fold_batch_norm(model: FasterRcnn) -> bool:
    """Folds each into the convolution that feeds it. False if that changed the features.

    It does where something else reads the convolution's output too, as in a pre-activation ResNet.
    """
    names = {layer: name for name, layer in model.named_modules()}
    outputs: dict[Tensor, nn.Conv2d] = {}
    pairs: dict[nn.BatchNorm2d, nn.Conv2d] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            outputs[output] = layer
        elif isinstance(layer, nn.BatchNorm2d) and inputs[0] in outputs:
            pairs[layer] = outputs[inputs[0]]

    kinds = (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
    hooks = [layer.register_forward_hook(watch) for layer in names if type(layer) in kinds]
    noise = torch.rand(1, _PROBE_SIDE, _PROBE_SIDE, 3, generator=torch.Generator().manual_seed(0))
    probe = 255 * noise.to(model.pixel_mean.device)
    expected = model.features(probe)
    for hook in hooks:
        hook.remove()

    for norm, convolution in pairs.items():
        model.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        model.set_submodule(names[norm], norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
    return relative_error(model.features(probe), expected) <= _FOLDING_TOLERANCE
