"""The training step: no host reads, no loop over images, and no damage from a bad batch."""

from dataclasses import replace

import pytest
import torch
from helpers import tiny_model, truth_of
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from frcnn.data.loader import Batch
from frcnn.devices import choose_hardware
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.objective import Objective
from frcnn.training.plan import Plan
from frcnn.training.step import TrainStep
from frcnn.weights.presets import PRESETS, Recipe
from frcnn.weights.transfer import preset_spec

CPU = torch.device("cpu")
RECIPE = Recipe(objective=Objective(regions=16), batch=2, steps=1, lr=1e-3, frozen_stride=2)
PLAN = Plan(RECIPE, epochs=1, backbone_lr=1e-3, image_size=64, canvas=(64, 64), mosaic_share=0)
READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "equal", "is_nonzero", "lift_fresh")


def batch_of(count=2):
    truth = truth_of([[[5, 5, 40, 40], [30, 20, 60, 60]]] * count, rows=4)
    return Batch(torch.randint(256, (count, 64, 64, 3), dtype=torch.uint8), truth)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append(str(operator))
        return operator(*args, **(kwargs or {}))


def operators_of_a_step(count):
    step, batch = TrainStep(tiny_model(), PLAN, CPU, torch.bfloat16), batch_of(count)
    step(batch, 1.0)  # makes the optimiser's state
    with Recorder() as recorder:
        step(batch, 1.0)
    return recorder.calls


def test_the_whole_step_runs_on_tensors_that_hold_no_values():
    """A fake tensor has a shape and nothing else, so any read on the host raises."""
    step, batch = TrainStep(tiny_model(), PLAN, CPU, torch.bfloat16), batch_of()
    step(batch, 1.0)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = batch.map(mode.from_tensor)
        losses = step(fake, 1.0)
        assert losses.shape == (4,)
        with pytest.raises(DataDependentOutputException):
            losses[0].item()


@pytest.mark.parametrize("preset", ["resnet50-fpn-v2", "mobilenet-fpn", "vgg16", "rpn-vgg16"])
def test_the_reference_presets_step_on_such_tensors_too(preset):
    spec = replace(preset_spec(preset), classes=["a", "b"], head_width=PRESETS[preset].spec.head_width and 8)
    model = FasterRcnn(replace(spec, anchors=spec.anchors or [[[20, 20]]]))
    step, batch = (
        TrainStep(model, replace(PLAN, recipe=PRESETS[preset].recipe), CPU, torch.float32),
        batch_of(),
    )
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert step(batch.map(mode.from_tensor), 1.0).shape == (4,)


def test_the_step_calls_no_operator_that_waits_for_a_device():
    calls = operators_of_a_step(2)
    assert {"frcnn.nms.default", "aten._fused_adamw_.default"} <= set(calls)
    assert [call for call in calls if any(read in call for read in READS)] == []


def test_the_step_calls_the_same_operators_whatever_the_batch_size():
    assert operators_of_a_step(2) == operators_of_a_step(7)


def test_the_losses_compile_to_one_graph_with_the_same_result():
    step, batch = TrainStep(tiny_model(), PLAN, CPU, torch.bfloat16), batch_of()
    results = []
    losses = step.gradients.losses
    for compute in (losses, torch.compile(losses, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(0)
        results.append(compute(batch))
        results[-1][0].sum().backward()
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02)


def test_a_failed_compilation_leaves_the_eager_step(monkeypatch, capsys):
    def broken(batch):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: broken)
    step = TrainStep(tiny_model(), PLAN, CPU, torch.bfloat16)
    step.gradients.compile()
    assert step(batch_of(), 1.0).isfinite().all()
    assert "runs eagerly: no compiler" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_precision_lowers_the_loss_and_leaves_frozen_layers_alone(dtype):
    step, batch = TrainStep(tiny_model(), PLAN, CPU, dtype), batch_of()
    stem = step.model.backbone.body.bn1
    before = {name: value.clone() for name, value in stem.state_dict().items()}
    losses = [step(batch, 1.0).sum() for _ in range(25)]
    assert step.scaler.is_enabled() == (dtype == torch.float16)
    assert losses[-1] < 0.8 * losses[0]
    torch.testing.assert_close(stem.state_dict(), before, atol=0, rtol=0)


def test_a_loss_that_is_not_finite_is_shown_and_changes_no_weight():
    step, batch = TrainStep(tiny_model(), PLAN, CPU, torch.bfloat16), batch_of()
    step(batch, 1.0)
    before = {name: value.clone() for name, value in step.state().items() if "num_batches" not in name}
    before = {name: value for name, value in before.items() if name.startswith(("model", "optimiser"))}
    step.model.backbone.body.bn1.register_forward_hook(lambda layer, inputs, output: output * torch.nan)
    assert step(batch, 1.0).isnan().any()
    after = step.state()
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)
    assert all(value.isfinite().all() for value in after.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu_the_step_learns_and_never_synchronises(compiled, capsys):
    device = torch.device("cuda", 0)
    step, batch = TrainStep(tiny_model(), PLAN, *choose_hardware(0, None)), batch_of().to(device)
    first = step(batch, 1.0)
    if compiled:
        step.gradients.compile()
    for _ in range(4):
        step(batch, 1.0)
    assert "Could not" not in capsys.readouterr().err
    torch.cuda.set_sync_debug_mode("error")
    try:
        last = [step(batch, 1.0) for _ in range(25)][-1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert last.sum() < 0.8 * first.sum()
