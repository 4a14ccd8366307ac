"""Both NMS kernels against greedy NMS written the obvious way."""

import os
import subprocess
import sys

import pytest
import torch
import torchvision
from helpers import random_boxes

from frcnn.ops import nms as nms_module
from frcnn.ops import nms_host
from frcnn.ops.nms import nms


def greedy(boxes, scores, valid, groups, threshold):
    overlaps = (torchvision.ops.box_iou(boxes, boxes) > threshold) & (groups[:, None] == groups)
    kept = []
    for box in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if valid[box] and not overlaps[box, kept].any():
            kept.append(box)
    return kept


def assert_greedy(boxes, scores, valid, groups, threshold, limit, device="cpu"):
    on_device = (part.to(device) for part in (boxes, scores, valid))
    index, kept = nms(*on_device, threshold, limit, groups.to(device))
    assert index.shape == kept.shape == (len(boxes), limit)
    for row, parts in enumerate(zip(boxes, scores, valid, groups, strict=True)):
        assert index[row][kept[row]].tolist() == greedy(*parts, threshold)[:limit]


def random_case(seed, count):
    torch.manual_seed(seed)
    scores = torch.randint(40, (3, count)) / 40  # many ties
    valid = torch.rand(3, count) < torch.tensor([[1.0], [0.5], [0.0]])
    return random_boxes(3, count, field=40), scores, valid, torch.randint(1 + seed % 3, (3, count))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, 0.7, 0.95])
@pytest.mark.parametrize("limit", [7, 300])
def test_nms_is_greedy(seed, threshold, limit):
    assert_greedy(*random_case(seed, 200), threshold, limit)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, 0.7, 0.95])
def test_nms_of_a_crowd_is_greedy(seed, threshold, monkeypatch):
    monkeypatch.setattr(nms_host, "_MANY", 10)
    monkeypatch.setattr(nms_host, "_COST_OF_A_CLOSE_PAIR", 1)
    boxes, *rest = random_case(seed, 500)
    boxes = boxes.round() if seed else boxes  # corners that tie
    boxes[:, ::3] = boxes[:, ::3] / 4 - 3
    assert_greedy(boxes, *rest, threshold, 400)


def test_a_long_chain_of_suppression_is_followed_to_its_end():
    left = torch.arange(200.0) * 3
    boxes = torch.stack([left, 0 * left, left + 10, 0 * left + 10], -1)[None]
    index, kept = nms(boxes, -left[None], torch.ones(1, 200, dtype=torch.bool), 0.5, 150)
    assert index[kept].tolist() == list(range(0, 200, 2))


def test_a_box_far_down_the_ranking_is_still_found():
    boxes = torch.tensor([[0.0, 0, 10, 10]] * 999 + [[50, 50, 60, 60]])[None]
    index, kept = nms(boxes, -torch.arange(1000.0)[None], torch.ones(1, 1000, dtype=torch.bool), 0.5, 5)
    assert index[kept].tolist() == [0, 999]


def test_the_gpu_kernel_is_greedy_when_interpreted():
    pytest.importorskip("triton")
    # Triton reads this variable when it is imported, so the check needs a process of its own.
    done = subprocess.run([sys.executable, __file__], env={**os.environ, "TRITON_INTERPRET": "1"})
    assert done.returncode == 0


@pytest.mark.parametrize("capability", [75, 90])
def test_the_gpu_kernel_builds(capability):
    triton = pytest.importorskip("triton")
    from frcnn.ops.nms_triton import BLOCK
    from frcnn.ops.nms_triton import greedy_kernel as kernel

    types = ["*fp32", "*i64", "*i64", "*i64", "*i1", "i32", "fp32", "i32", "constexpr"]
    source = triton.compiler.ASTSource(
        kernel, dict(zip(kernel.arg_names, types, strict=True)), {"BLOCK": BLOCK}
    )
    assert triton.compile(source, triton.backends.compiler.GPUTarget("cuda", capability, 32)).asm["cubin"]


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(6))
def test_nms_is_greedy_on_a_gpu(seed):
    assert_greedy(*random_case(seed, 800), 0.6, 300, "cuda")


if __name__ == "__main__":
    nms_module.triton_works = lambda device: True
    nms_module.nms_on_host = None
    for seed, (threshold, limit) in enumerate([(0.5, 7), (0.1, 40), (0.7, 170), (0.0, 33), (0.9, 400)]):
        assert_greedy(*random_case(seed, 300), threshold, limit)
