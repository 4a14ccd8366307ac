"""torchvision's ResNet-50 FPN at its best. As a script, it trains and then predicts the val split.

python benchmarks/speed/peer.py DATA EPOCHS DEVICE pretrained|random
"""

import sys

import timm
import torch
import torchvision
from torch import nn
from torch.utils._pytree import tree_map_only
from torchvision.io import decode_image

from frcnn.datasets.discovery import load_dataset
from frcnn.runtime.devices import autocast, choose_hardware


def build(classes, pretrained, **options):
    """With the trainable layers and proposal counts of the preset `resnet50-fpn`."""
    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=classes + 1, **options
    )
    body = model.backbone.body
    body.load_state_dict(timm.create_model("resnet50.tv_in1k", pretrained).state_dict(), strict=False)
    for name, parameter in body.named_parameters():
        parameter.requires_grad_(parameter.ndim > 1 and name.startswith(("layer2", "layer3", "layer4")))
    return model


class FastLayers(nn.Module):
    """Half precision inside and float32 outside: torchvision's boxes do not survive bfloat16."""

    def __init__(self, layers, hardware):
        super().__init__()
        self.layers = layers
        self.hardware = hardware

    def forward(self, inputs):
        with autocast(*self.hardware):
            return tree_map_only(torch.Tensor, torch.Tensor.float, self.layers(inputs))


def tuned(model, hardware, compiled):
    model.to(hardware.device, memory_format=torch.channels_last)
    model.backbone.register_forward_pre_hook(
        lambda _, inputs: inputs[0].contiguous(memory_format=torch.channels_last)
    )
    model.backbone = FastLayers(model.backbone, hardware)
    model.rpn.head = FastLayers(model.rpn.head, hardware)
    model.roi_heads.box_head = FastLayers(model.roi_heads.box_head, hardware)
    if compiled:
        model.backbone.compile(dynamic=False)
    return model


def stepper(model, lr):
    """A function that trains on a list of uint8 images [3, H, W] and their targets."""
    model.train()
    model.backbone.eval()  # frozen batch norm
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=1e-4, fused=True)

    def step(images, targets):
        optimizer.zero_grad()
        sum(model([image / 255 for image in images], targets).values()).backward()
        optimizer.step()

    return step


def _read(samples):
    images = [decode_image(sample.image, "RGB") for sample in samples]
    return images, [{"boxes": torch.tensor(s.boxes), "labels": torch.tensor(s.labels) + 1} for s in samples]


def _short_run(data, epochs, device, weights):
    dataset = load_dataset(data)
    hardware = choose_hardware(device, None)
    model = tuned(build(len(dataset.classes), weights == "pretrained"), hardware, compiled=False)
    workers = min(8, torch.get_num_threads())
    options = {"collate_fn": _read, "num_workers": workers, "persistent_workers": True, "shuffle": True}
    training, validation = (
        torch.utils.data.DataLoader(dataset.splits[name], 4, **options) for name in ("train", "val")
    )
    step = stepper(model, lr=1e-3)
    for _ in range(int(epochs)):
        for batch in training:
            step(*tree_map_only(torch.Tensor, lambda part: part.to(hardware.device), batch))
    with torch.inference_mode():
        for images, _ in validation:
            model.eval()([image.to(hardware.device) / 255 for image in images])


if __name__ == "__main__":
    _short_run(*sys.argv[1:])
