"""Training and prediction see the same pixels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CPU, PLAN, RECIPE, sample, tiny_model, train_options
from PIL import Image
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from frcnn.images.resizing import ResizeRule
from frcnn.inference.preprocess import prepare_image
from frcnn.training.augment import training_augmenter
from frcnn.training.loader import Loader
from frcnn.weights.transfer import preset_spec


def noise(width, height):
    """Any difference between two filters shows on it."""
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


@pytest.mark.parametrize("method", ["antialiased", "torchvision", "stretch"])
@pytest.mark.parametrize("size", [(333, 201), (41, 70)])
def test_a_training_batch_holds_what_prediction_would_see(method, size, tmp_path):
    path = str(tmp_path / "a.png")
    Image.fromarray(noise(*size)).save(path)
    spec = tiny_model(resize=method, image_size=100, pixel_mean=[0.1, 0.5, 0.9]).spec
    plan = replace(PLAN, recipe=replace(RECIPE, augment=False))
    augmenter = training_augmenter(
        [sample([[0, 0, *size]], size, path)], spec, plan, train_options(flip=False)
    )
    batch = next(Loader(augmenter, 1, 0, CPU).batches())
    predicted = prepare_image(spec.resize_rule, path)
    np.testing.assert_allclose(batch.images[0].numpy(), predicted.pixels, atol=0.5, rtol=0)
    assert batch.targets.boxes[0, 0].tolist() == pytest.approx([0, 0, *predicted.size])


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (500, 171), (2000, 1500)])
def test_the_torchvision_presets_resize_and_pad_as_torchvision_does(size):
    spec = preset_spec("resnet50-fpn")
    pixels = noise(*size)
    transform = GeneralizedRCNNTransform(800, 1333, spec.pixel_mean, spec.pixel_std).eval()
    expected, _ = transform([torch.from_numpy(pixels).permute(2, 0, 1) / 255])
    ours = prepare_image(spec.resize_rule, pixels)
    assert ours.size[::-1] == expected.image_sizes[0]
    normalised = (ours.pixels / 255 - spec.pixel_mean) / spec.pixel_std
    np.testing.assert_allclose(normalised, expected.tensors[0].permute(1, 2, 0), atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (90, 40), (300, 700)])
def test_stretching_is_bicubic(size):
    pixels = noise(*size)
    planes = torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
    expected = F.interpolate(planes, (128, 128), mode="bicubic")[0].permute(1, 2, 0).clip(0, 255)
    np.testing.assert_allclose(ResizeRule(128, method="stretch").load(pixels)[0], expected, atol=0.51, rtol=0)
