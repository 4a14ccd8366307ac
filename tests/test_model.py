import pytest
import torch
from helpers import targets_of, tiny_model

from frcnn import FrcnnError
from frcnn.model.backbone import Backbone, required_side
from frcnn.model.loss_config import LossConfig
from frcnn.model.timm_models import Pretrained
from frcnn.ops.boxes import iou, take
from frcnn.runtime.devices import autocast

OBJECTS = [[[10, 10, 50, 60], [70, 20, 120, 60], [60, 70, 80, 90]], [[30, 30, 90, 80]]]


def images(count=2):
    return torch.randint(
        256, (count, 96, 128, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1)
    )


def losses_and_gradients(targets, dtype=torch.float32):
    model = tiny_model().train()
    with autocast(torch.device("cpu"), dtype):
        named = model.losses(images(), targets, LossConfig(rois=32))
    assert tuple(named) == model.loss_names
    losses = torch.stack([loss.mean() for loss in named.values()])
    losses.sum().backward()
    return losses, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("filler", [0.0, 40.0, torch.nan, torch.inf])
@pytest.mark.parametrize("rows", [4, 64])
def test_padding_changes_no_loss_and_no_gradient(rows, filler):
    expected = losses_and_gradients(targets_of(OBJECTS))
    assert (expected[0] > 0).all()
    torch.testing.assert_close(losses_and_gradients(targets_of(OBJECTS, rows, filler)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([[], []], id="empty"),
        pytest.param([[], [[10, 10, 50, 60]]], id="one empty"),
        pytest.param([[[125, 93, 126, 94]], [[100.1, 50.1, 100.3, 50.3]]], id="one pixel and less"),
        pytest.param([[[0, 0, 3, 96], [120, 90, 128, 96]], [[0, 0, 128, 96]]], id="at the border"),
    ],
)
def test_hard_labels_give_finite_losses_and_gradients(objects, dtype):
    losses, gradients = losses_and_gradients(targets_of(objects), dtype)
    assert losses.dtype == torch.float32
    assert all(tensor.isfinite().all() for tensor in (losses, *gradients))
    assert (losses[[1, 3]] > 0).tolist() == [any(objects)] * 2


def test_an_image_that_is_all_crowd_teaches_nothing():
    targets = targets_of([[[-500, -500, 500, 500]]] * 2)
    losses, _ = losses_and_gradients(targets._replace(valid=targets.ignored, ignored=targets.valid))
    assert not losses.any()


@pytest.mark.parametrize("layers", [0, 1, 2])
def test_the_rpn_at_some_anchors_gives_the_values_and_gradients_of_the_whole_pass(layers):
    rpn = tiny_model(rpn_layers=layers, anchors=[[[9, 9], [20, 9]]] * 4).rpn
    maps = [torch.randn(2, 16, 96 // s, 128 // s, requires_grad=True) for s in (8, 16, 32)]
    whole = rpn(maps)
    places = torch.stack([torch.randperm(len(whole.anchors))[:400] for _ in range(2)])
    results = []
    for logits, deltas in (rpn.at(maps, places), (take(whole.logits, places), take(whole.deltas, places))):
        gradients = torch.autograd.grad(logits.sum() + deltas.square().sum(), [*maps, *rpn.parameters()])
        results.append([logits, deltas, *gradients])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("class_boxes", [False, True])
def test_a_result_is_the_mean_of_its_classs_close_boxes_by_their_squared_scores(class_boxes):
    def detect(vote_iou):
        model = tiny_model(vote_iou=vote_iou, class_boxes=class_boxes).eval()
        model.head.refine.bias.data.normal_(std=2)  # so that the classes' boxes differ
        return model(images(), torch.tensor([[128.0, 96]] * 2), 0.0, nms_iou=1.0)

    plain, voted = detect(None), detect(0.2)
    assert torch.equal(plain.scores, voted.scores)
    assert not torch.allclose(plain.boxes, voted.boxes)
    _, proposed, boxes, scores = (part[1] for part in plain.candidates)
    for box, label, result in zip(plain.boxes[1], plain.labels[1], voted.boxes[1], strict=True):
        voters = boxes[:, label if class_boxes else 0]
        weights = scores[:, label] ** 2 * (proposed & (iou(box, voters) >= 0.2))
        torch.testing.assert_close(result, weights @ voters / weights.sum())


def test_predictions_have_a_fixed_shape_and_stay_inside_their_image():
    sizes = torch.tensor([[128.0, 96], [100, 70]])
    with autocast(torch.device("cpu"), torch.bfloat16):
        found = tiny_model().eval()(images(), sizes, 0.0)
    assert found.boxes.shape == (2, 20, 4)
    assert found.boxes.dtype == found.scores.dtype == torch.float32
    assert found.valid.all()
    assert (found.boxes >= 0).all()
    assert (found.boxes[..., 2:] <= sizes[:, None]).all()
    assert (found.scores.diff() <= 0).all()


@pytest.mark.parametrize(
    "name",
    [
        "mobilenetv3_small_050",
        "test_convnext",
        "test_vit",
        "swin_tiny_patch4_window7_224",
        "inception_v3",
        "efficientformer_l1",
    ],
)
def test_backbones_of_every_kind_give_maps_at_the_strides_asked_for(name):
    backbone = Backbone(name, [4, 8, 16, 32], 160, required_side(name, 160))
    maps = backbone(torch.zeros(1, 3, 96, 160))
    expected = [(c, 96 // s, 160 // s) for c, s in zip(backbone.channels, [4, 8, 16, 32], strict=True)]
    assert [level.shape[1:] for level in maps] == expected


def test_the_early_layers_are_those_up_to_the_stride():
    backbone = Backbone("resnet18", [8, 16, 32], 128, None)
    early = backbone.early_layers(4)
    names = {name.split(".")[0] for name, layer in backbone.body.named_modules() if layer in early}
    assert names == {"conv1", "bn1", "layer1"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet118", "did you mean 'resnet18'"),
        ("hf-hub:timm/resnet18", "not a timm"),
        ("resnet18.no", "a1_in1k"),
    ],
)
def test_a_wrong_backbone_is_explained(name, message):
    with pytest.raises(FrcnnError, match=message):
        Backbone(name, [8, 16, 32], 128, None)


def test_a_failed_download_is_an_error_and_not_random_weights(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(FrcnnError, match="--no-pretrained"):
        Backbone("test_resnet", [8, 16, 32], 128, None, Pretrained("test_resnet"))


def test_a_crowd_taken_in_blocks_gives_the_same_detections(monkeypatch):
    model = tiny_model(vote_iou=0.6).eval()
    inputs = torch.randint(0, 256, (2, 64, 96, 3), dtype=torch.uint8), torch.tensor([[96.0, 64]] * 2), 0
    whole = model(*inputs)
    monkeypatch.setattr("frcnn.model.box_head._ROIS_A_BLOCK", 16)
    monkeypatch.setattr("frcnn.model.voting._RESULTS_A_BLOCK", 3)
    assert whole.valid.sum() > 12
    in_blocks = model(*inputs)
    assert torch.equal(in_blocks.valid, whole.valid)
    for actual, expected in zip(in_blocks[:3], whole[:3], strict=True):
        torch.testing.assert_close(actual[whole.valid], expected[whole.valid], atol=1e-3, rtol=0)
    assert not model(*inputs[:2], 2).valid.any()
