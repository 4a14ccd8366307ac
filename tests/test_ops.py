"""Each operation against torchvision or a slow, obvious reference, on seeded random input."""

import pytest
import torch
import torchvision
from helpers import random_boxes, targets_of
from torchvision.models.detection import _utils as reference

from frcnn.ops import matching
from frcnn.ops.anchors import anchor_grid
from frcnn.ops.boxes import BoxCoder, iou
from frcnn.ops.matching import match_anchors, match_boxes
from frcnn.ops.roi_align import pyramid_level, roi_align
from frcnn.ops.sampling import sample


@pytest.fixture(params=range(8))
def seed(request):
    torch.manual_seed(request.param)
    return request.param


def test_iou_equals_torchvision(seed):
    a, b = random_boxes(40), random_boxes(30)
    torch.testing.assert_close(iou(a[:, None], b), torchvision.ops.box_iou(a, b))


@pytest.mark.parametrize("weights", [(1, 1), (10, 5)])
def test_box_coding_equals_torchvision_and_inverts(seed, weights):
    boxes = random_boxes(50)
    anchors = random_boxes(50)
    deltas = torch.randn(50, 4) * 8
    ours, theirs = BoxCoder(*weights), reference.BoxCoder(tuple(w for w in weights for _ in "xy"))
    close = {"atol": 1e-3, "rtol": 1e-4}
    torch.testing.assert_close(ours.encode(boxes, anchors), theirs.encode_single(boxes, anchors), **close)
    torch.testing.assert_close(ours.decode(deltas, anchors), theirs.decode_single(deltas, anchors), **close)
    torch.testing.assert_close(ours.decode(ours.encode(boxes, anchors), anchors), boxes, **close)


def test_boxes_without_area_encode_to_finite_values():
    assert BoxCoder(10, 5).encode(torch.zeros(1, 4), torch.zeros(1, 4)).isfinite().all()


def test_anchors_are_centred_on_cells_row_by_row():
    anchors = anchor_grid(torch.tensor([[4.0, 2.0], [8.0, 8.0]]), image=(24, 16), cells=(3, 2)).boxes()
    assert anchors.shape == (12, 4)
    assert anchors[[0, 1, 2, 6]].tolist() == [[2, 3, 6, 5], [0, 0, 8, 8], [10, 3, 14, 5], [2, 11, 6, 13]]


def two_grids():
    return [anchor_grid(torch.rand(3, 2) * 2 * s + s, (128, 96), (128 // s, 96 // s)) for s in (8, 32)]


@pytest.mark.parametrize("pairs_per_block", [1 << 24, 2000])
def test_matching_equals_torchvision(seed, pairs_per_block, monkeypatch):
    monkeypatch.setitem(matching.PAIRS_PER_BLOCK, "cpu", pairs_per_block)
    grids = two_grids()
    objects = [random_boxes(9, field=80), random_boxes(3, field=80)]
    anchors = torch.cat([grid.boxes() for grid in grids])
    targets = targets_of(objects, rows=12, filler=30.0)
    as_boxes, rows = match_boxes(anchors.expand(2, -1, -1), targets)
    for keep_best, found in ((False, as_boxes), (True, match_anchors(grids, targets))):
        ours = torch.where(found.positive(0.6), rows, torch.where(found.negative(0.3), -1, -2))
        for image, boxes in enumerate(objects):
            # In float32, rounding would break the ties between anchors that hold an object whole.
            ious = torchvision.ops.box_iou(boxes.double(), anchors.double())
            ious = torch.where(ious > ious.amax(1, True) * (1 - 1e-5), ious.amax(1, True), ious)
            assert torch.equal(ours[image], reference.Matcher(0.6, 0.3, keep_best)(ious))


def test_an_object_that_touches_no_anchor_makes_none_positive():
    assert match_anchors(two_grids(), targets_of([[[500, 500, 510, 510]]], rows=4)).negative(0.3).all()


def test_candidates_inside_an_ignored_region_are_neither_positive_nor_negative():
    targets = targets_of([[[0, 0, 50, 50], [10, 10, 20, 20]]])
    targets = targets._replace(valid=torch.tensor([[False, True]]), ignored=torch.tensor([[True, False]]))
    candidates = torch.tensor([[[0.0, 0, 50, 50], [30, 30, 35, 35], [10, 10, 20, 20], [45, 45, 90, 90]]])
    found, _ = match_boxes(candidates, targets)
    assert found.positive(0.5).tolist() == [[False, False, True, False]]
    assert found.negative(0.5).tolist() == [[False, False, False, True]]

    grids = two_grids()
    as_boxes, _ = match_boxes(torch.cat([grid.boxes() for grid in grids])[None], targets)
    assert as_boxes.in_ignored.any()
    assert torch.equal(match_anchors(grids, targets).in_ignored, as_boxes.in_ignored)


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"),
    [(40, 50, (8, 24)), (3, 50, (3, 29)), (40, 5, (8, 5)), (0, 0, (0, 0))],
)
def test_sampling_keeps_to_its_quota(seed, positives, negatives, expected):
    rank = torch.randperm(100)[None]
    positive = rank < positives
    negative = rank >= 100 - negatives
    drawn = sample(positive, negative, 32, 0.25)
    assert len(drawn.places.unique()) == 32
    assert positive[0, drawn.places[drawn.positive]].sum() == drawn.positive.sum() == expected[0]
    assert negative[0, drawn.places[drawn.valid]].sum() == drawn.valid.sum() - expected[0] == expected[1]


def test_sampling_favours_no_candidate():
    torch.manual_seed(0)
    positive = torch.arange(40)[None] < 20
    shares = (
        torch.cat([sample(positive, ~positive, 10, 0.5).places[0] for _ in range(4000)]).bincount() / 4000
    )
    assert (shares - 0.25).abs().max() < 0.03


def test_levels_follow_the_fpn_paper():
    sides = torch.tensor([1.0, 111, 112, 223, 224, 447, 448, 5000])
    boxes = torch.stack([0 * sides, 0 * sides, sides, sides], -1)
    assert pyramid_level(boxes, [4, 8, 16, 32]).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("aligned", [True, False])
def test_roi_align_and_its_gradient_equal_torchvision(seed, aligned, device):
    strides = [4, 8, 16]
    maps = [torch.randn(2, 5, 192 // s, 256 // s, requires_grad=True) for s in strides]
    boxes = random_boxes(2, 40, field=240, largest=330) - 30  # some reach far outside
    boxes[:, :3] = torch.tensor([[5, 5, 5.3, 5.3], [0, 0, 256, 192], [255, 191, 256, 192]])
    levels = pyramid_level(boxes, strides)
    assert len(levels.unique()) == 3
    by_level = [
        torchvision.ops.roi_align(level, list(boxes), 7, 1 / stride, sampling_ratio=2, aligned=aligned)
        for level, stride in zip(maps, strides, strict=True)
    ]
    expected = torch.stack(by_level)[levels.flatten(), torch.arange(80)].view(2, 40, 5, 7, 7).movedim(2, -1)
    ours = roi_align([level.to(device) for level in maps], strides, boxes.to(device), 7, aligned).cpu()
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
    upstream = torch.randn_like(ours)
    gradients = [torch.autograd.grad(output, maps, upstream) for output in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-4)
