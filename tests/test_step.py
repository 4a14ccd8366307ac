"""The training step: no host reads, no loop over images, and no damage from a bad batch."""

import weakref
from dataclasses import replace

import pytest
import torch
from helpers import CPU, PLAN, RECIPE, Stepper, targets_of, tiny_model
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from frcnn.model import rpn
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.ops.cells import cell_table
from frcnn.runtime.devices import choose_hardware
from frcnn.training import optimizer
from frcnn.training.loader import Batch
from frcnn.utils.gc import gc_paused
from frcnn.weights.presets import PRESETS
from frcnn.weights.transfer import preset_spec

READS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "equal", "is_nonzero", "lift_fresh")
NAMES = ["rpn_class", "rpn_box", "head_class", "head_box"]


def batch_of(count=2):
    targets = targets_of([[[5, 5, 40, 40], [30, 20, 60, 60]]] * count, rows=4)
    return Batch(torch.randint(256, (count, 64, 64, 3), dtype=torch.uint8), targets)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append(str(operator))
        return operator(*args, **(kwargs or {}))


def operators_of_a_step(count):
    step = Stepper(dtype=torch.bfloat16)
    batch = batch_of(count)
    step(batch)  # makes the optimizer's state
    with Recorder() as recorder:
        step(batch)
    return recorder.calls


def test_the_whole_step_runs_on_tensors_that_hold_no_values():
    """A fake tensor has a shape and nothing else, so any read on the host raises."""
    step = Stepper(dtype=torch.bfloat16)
    batch = batch_of()
    step(batch)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        losses = step(batch.map(mode.from_tensor))
        assert list(losses) == NAMES
        with pytest.raises(DataDependentOutputException):
            losses["head_box"].item()


@pytest.mark.parametrize("preset", ["resnet50-fpn-v2", "mobilenet-fpn", "vgg16", "rpn-vgg16"])
def test_the_reference_presets_step_on_such_tensors_too(preset):
    spec = replace(preset_spec(preset), classes=["a", "b"], head_width=PRESETS[preset].spec.head_width and 8)
    model = FasterRcnn(replace(spec, anchors=spec.anchors or [[[20, 20]]]))
    step = Stepper(model, replace(PLAN, recipe=PRESETS[preset].recipe))
    optimizer.honours_flags(type(step.optimizer), CPU)  # finding out reads values, once
    batch = batch_of()
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert list(step(batch.map(mode.from_tensor))) == NAMES


def test_the_step_calls_no_operator_that_waits_for_a_device():
    calls = operators_of_a_step(2)
    assert {"frcnn.nms.default", "aten._fused_adamw_.default"} <= set(calls)
    assert [call for call in calls if any(read in call for read in READS)] == []


def test_the_step_calls_the_same_operators_whatever_the_batch_size():
    assert operators_of_a_step(2) == operators_of_a_step(7)


def test_no_autograd_graph_outlives_its_step(monkeypatch):
    """It would hold memory, and tie the weights to a stream, so that no CUDA graph could be captured."""
    tables = []

    def watched(maps):
        table = cell_table(maps)
        tables.append(weakref.ref(table))
        return table

    monkeypatch.setattr(rpn, "cell_table", watched)
    with gc_paused():
        Stepper()(batch_of())
        assert {table() for table in tables} == {None}


def test_the_first_step_passes_backward_once():
    step = Stepper()
    passes = []
    step.model.head.refine.weight.register_hook(passes.append)
    step(batch_of())
    assert len(passes) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_precision_lowers_the_loss_and_leaves_frozen_layers_alone(dtype):
    step = Stepper(dtype=dtype)
    batch = batch_of()
    stem = step.model.backbone.body.bn1
    before = {name: value.clone() for name, value in stem.state_dict().items()}
    losses = [sum(step(batch).values()) for _ in range(25)]
    assert step.scaler.is_enabled() == (dtype == torch.float16)
    assert losses[-1] < 0.8 * losses[0]
    torch.testing.assert_close(stem.state_dict(), before, atol=0, rtol=0)


@pytest.fixture(params=["cpu", "like mps", "mps", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """`like mps` is a CPU with MPS's faults: no foreach kernels, and optimizers that ignore the flags."""
    if request.param == "mps" and not torch.backends.mps.is_available():
        pytest.skip("needs an Apple GPU")
    if request.param == "like mps":
        for name in ("_fused_adamw_", "_fused_sgd_"):
            kernel = getattr(torch, name)

            def deaf(*args, kernel=kernel, **options):
                return kernel(*args, **options | {"grad_scale": None, "found_inf": None})

            monkeypatch.setattr(torch, name, deaf)
        for name in ("_device_has_foreach_support", "_has_foreach_support"):
            monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    optimizer.honours_flags.cache_clear()
    yield choose_hardware(request.param.replace("like mps", "cpu"), None).device
    optimizer.honours_flags.cache_clear()


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
def test_a_loss_that_is_not_finite_is_shown_and_changes_no_weight(device, kind):
    step = Stepper(plan=replace(PLAN, recipe=replace(RECIPE, optimizer=kind)), device=device)
    batch = batch_of().to(device)
    step(batch)
    before = {
        name: value.clone()
        for name, value in step.state_dict().items()
        if name.startswith(("model", "optimiser")) and "num_batches" not in name
    }
    step.model.backbone.body.bn1.register_forward_hook(lambda layer, inputs, output: output * torch.nan)
    assert sum(step(batch).values()).isnan()
    after = step.state_dict()
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)
    assert all(value.isfinite().all() for value in after.values())


@pytest.mark.parametrize(
    ("kind", "moment", "share"), [("adamw", "exp_avg", 0.1), ("sgd", "momentum_buffer", 1)]
)
@pytest.mark.parametrize("limit", [0.01, 1e6])
def test_gradients_are_clipped_to_the_limit_and_never_raised_to_it(
    device, kind, moment, share, limit, monkeypatch
):
    """After one step, the optimizer's first moment is a known share of the gradient that it was given."""
    monkeypatch.setattr(optimizer, "MAX_GRADIENT_NORM", limit)
    step = Stepper(plan=replace(PLAN, recipe=replace(RECIPE, optimizer=kind, weight_decay=0)), device=device)
    step(batch_of().to(device))
    norm = (
        torch.cat([state[moment].flatten() for state in step.optimizer.state.values()]).norm().item() / share
    )
    assert norm == pytest.approx(limit, rel=1e-3) if limit < 1 else 0.1 < norm < 1000


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_torch_still_honours_the_flags_that_spare_the_host_a_wait(kind, name):
    assert optimizer.honours_flags(kind, torch.device(name))


@pytest.mark.cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_on_a_gpu_the_step_learns_and_never_synchronises(compiled, capsys):
    device, dtype = choose_hardware(0, None)
    step = Stepper(tiny_model(), device=device, dtype=dtype, cuda_graphs=True)
    batch = batch_of().to(device)
    first = step(batch)
    if compiled:
        step.gradients.compile()
    for _ in range(6):  # through the capture and the checks
        step(batch)
    assert capsys.readouterr().err == ""
    torch.cuda.set_sync_debug_mode("error")
    try:
        last = [step(batch) for _ in range(25)][-1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(last.values()) < 0.8 * sum(first.values())
