"""The layers that prediction rearranges give what the model's own give."""

import pytest
import torch
from helpers import tiny_model
from torch import nn

from frcnn.inference.layers import for_inference
from frcnn.ops.winograd import WinogradConv


def with_learned_statistics(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var):
                values.uniform_(0.5, 1.5)
    return model.eval()


def kinds_of(model):
    return [type(layer) for layer in model.modules()]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 12), (3, 7, 7), (2, 67, 41)])
@torch.no_grad()
def test_winograd_equals_the_direct_convolution(shape, bias):
    torch.manual_seed(0)
    batch, height, width = shape
    layer = nn.Conv2d(5, 3, 3, padding=1, bias=bias)
    maps = torch.randn(batch, 5, height, width)
    torch.testing.assert_close(WinogradConv(layer)(maps), layer(maps), atol=1e-4, rtol=0)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
@torch.no_grad()
def test_the_copy_has_no_batch_norm_and_the_same_features(backbone):
    model = with_learned_statistics(tiny_model(backbone=backbone, channels=128))
    before = kinds_of(model)
    fast = for_inference(model, torch.float32)
    assert kinds_of(model) == before
    assert fast.backbone_batch_norms() == []
    assert WinogradConv in kinds_of(fast)
    images = torch.randint(256, (2, 96, 160, 3))
    for actual, expected in zip(fast.features(images), model.features(images), strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


@torch.no_grad()
def test_batch_norm_stays_where_another_layer_reads_its_input():
    class Residual(nn.Sequential):
        def forward(self, maps):
            convolution, norm = self
            maps = convolution(maps)
            return maps + norm(maps)

    model = tiny_model()
    model.neck.smooth[0] = Residual(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))
    model = with_learned_statistics(model)
    images = torch.randint(256, (1, 64, 64, 3))
    torch.testing.assert_close(for_inference(model, torch.float32).features(images), model.features(images))
