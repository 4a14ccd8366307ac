"""CUDA graphs and compiled code give what eager code gives, or are caught and dropped."""

import numpy as np
import pytest
import torch
from helpers import CPU, Stepper, targets_of, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn.config import DetectOptions, checked
from frcnn.inference import batching
from frcnn.inference.predictor import Predictor
from frcnn.runtime.cuda_graphs import CudaGraphed
from frcnn.training.loader import Batch


class Tape(TorchDispatchMode):
    """A CUDA graph's behaviour on a CPU: fixed operators on fixed memory."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.originals = []
        self.made = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        for tensor in tree_leaves(args):
            if isinstance(tensor, torch.Tensor) and tensor.untyped_storage().data_ptr() not in self.made:
                self.originals.append((tensor, tensor.clone()))
        results = operator(*args, **(kwargs or {}))
        read = {t.untyped_storage().data_ptr() for t in tree_leaves(args) if isinstance(t, torch.Tensor)}
        fresh = [
            t if isinstance(t, torch.Tensor) and t.untyped_storage().data_ptr() not in read else None
            for t in tree_leaves(results)
        ]
        self.made |= {t.untyped_storage().data_ptr() for t in fresh if t is not None}
        self.calls.append(
            (operator, *tree_map_only(torch.Tensor, lambda t: t.data, (args, kwargs or {}, fresh)))
        )
        return results

    def replay(self):
        Tape.replays += 1
        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, fresh in self.calls:
                for old, new in zip(fresh, tree_leaves(operator(*args, **kwargs)), strict=True):
                    if old is not None:
                        old.copy_(new)


@pytest.fixture
def use_graphs(monkeypatch):
    """Call it to have graphs on the CPU. `fault(tape, results)` replaces each replay."""

    def use(fault=None):
        def capture(self, call):
            with torch.random.fork_rng([]), Tape() as tape:
                results = call()
            for tensor, original in reversed(tape.originals):
                if not torch.equal(tensor, original):
                    tensor.data.copy_(original)
            return (lambda: fault(tape, results)) if fault else tape.replay, results

        Tape.replays = 0
        monkeypatch.setattr(CudaGraphed, "_capture", capture)
        monkeypatch.setattr(batching, "triton_works", lambda device: True)

    return use


def training(steps=12, shapes=2, compiled=False, device=CPU, **options):
    """The losses, and all that a checkpoint would hold."""
    step = Stepper(device=device, **options)
    if compiled:
        step.gradients.compile()
    generator = torch.Generator().manual_seed(0)
    losses = []
    for number in range(steps):
        shape = (2, 64, 64 + 32 * (number % shapes), 3)
        images = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        batch = Batch(images, targets_of([[[number, 5, 40, 40 + number]]] * 2, rows=4))
        losses.append(step(batch.to(device), 1 / (1 + number)))
    return losses, step.state_dict()


def predictions(device=CPU, count=30, **options):
    predictor = Predictor(tiny_model().to(device), torch.float32)
    rng = np.random.default_rng(0)
    results = []
    for number in range(count):
        image = rng.integers(256, size=(90 + number % 3, 128, 3), dtype=np.uint8)
        (found,) = predictor.stream([image], 0.26 * (number % 2), checked(DetectOptions, options))
        results.append((found.boxes, found.scores))
    return results


def test_a_replayed_step_trains_the_same_weights(use_graphs, capsys):
    use_graphs()
    torch.testing.assert_close(training(cuda_graphs=True), training())
    assert (Tape.replays, capsys.readouterr().err) == (6, "")


def test_a_replayed_prediction_follows_its_image_and_its_options(use_graphs, capsys):
    expected = predictions()
    use_graphs()
    torch.testing.assert_close(predictions(), expected)
    assert (Tape.replays, capsys.readouterr().err) == (10, "")


def stale(tape, results):
    """Leaves the results of the capture."""


def without(name):
    def replay(tape, results):
        tape.calls = [call for call in tape.calls if name not in str(call[0])]
        tape.replay()

    return replay


def with_one_gradient(factor):
    def replay(tape, results):
        tape.replay()
        results[2][-2].mul_(factor)

    return replay


def with_other_random_numbers(tape, results):
    torch.manual_seed(1)
    tape.replay()


def with_spoiled_statistics(tape, results):
    tape.replay()
    running_mean = next(
        args[3] for operator, args, *_ in tape.calls[::-1] if "native_batch_norm." in str(operator)
    )
    running_mean += 1


@pytest.mark.parametrize(
    "fault",
    [
        stale,
        without("frcnn.nms"),
        with_one_gradient(0),
        with_one_gradient(1.2),
        with_one_gradient(torch.nan),
        with_other_random_numbers,
        with_spoiled_statistics,
    ],
)
def test_a_wrong_replay_of_a_step_is_told_and_changes_nothing(fault, use_graphs, capsys):
    use_graphs(fault)
    torch.testing.assert_close(training(6, 1, cuda_graphs=True), training(6, 1), atol=0, rtol=0)
    assert capsys.readouterr().err.count("A CUDA graph gave a wrong result") == 1


@pytest.mark.parametrize("fault", [stale, without("frcnn.nms")])
def test_a_wrong_replay_of_a_prediction_is_told_and_changes_nothing(fault, use_graphs, capsys):
    expected = predictions()
    use_graphs(fault)
    torch.testing.assert_close(predictions(), expected, atol=0, rtol=0)
    assert capsys.readouterr().err.count("A CUDA graph gave a wrong result") == 1


def test_a_result_that_is_not_finite_proves_nothing(use_graphs, capsys):
    use_graphs(stale)
    double = CudaGraphed(lambda values: [2 * values], CPU, after=1)
    results = [double(torch.tensor(value))[0].item() for value in (torch.inf, torch.inf, 1.0, 2.0)]
    assert results == [torch.inf, torch.inf, 2, 4]
    assert capsys.readouterr().err.count("wrong result") == 1


def test_work_that_cannot_be_captured_still_runs(monkeypatch, capsys):
    def refuse(self, call):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(CudaGraphed, "_capture", refuse)
    double = CudaGraphed(lambda values: [2 * values], CPU, after=1)
    assert [double(torch.tensor(n))[0] for n in range(3)] == [0, 2, 4]
    assert capsys.readouterr().err.count("Could not capture") == 1


def test_the_losses_compile_to_one_graph_that_passes_the_check(monkeypatch, capsys):
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda work, **_: real(work, fullgraph=True, backend="aot_eager"))
    torch.testing.assert_close(training(3, 1, compiled=True), training(3, 1), atol=1e-3, rtol=1e-3)
    assert capsys.readouterr().err == ""


def failing(forward, batch):
    raise RuntimeError("no compiler")


def with_wrong_losses(forward, batch):
    totals, counts = forward(batch)
    return 3 * totals, counts


def with_a_lost_gradient(forward, batch):
    totals, counts = forward(batch)
    return torch.cat([totals[:3], totals[3:].detach()]), counts


class Scrambled(torch.autograd.Function):
    """Gives its input's gradient back to front, with the right norm."""

    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(-1)


def with_a_scrambled_gradient(forward, batch):
    layer = forward.__self__.model.head.hidden[0]
    with layer.register_forward_hook(lambda layer, inputs, output: Scrambled.apply(output)):
        return forward(batch)


def wrong_on_the_second_shape(forward, batch):
    return forward(batch) if batch.images.shape[2] == 64 else with_wrong_losses(forward, batch)


@pytest.mark.parametrize(
    ("compiled", "message"),
    [
        (failing, "runs eagerly: no compiler"),
        (with_wrong_losses, "The compiled network gave a wrong result"),
        (with_a_lost_gradient, "The compiled network gave a wrong result"),
        (with_a_scrambled_gradient, "The compiled network gave a wrong result"),
        (wrong_on_the_second_shape, "The compiled network gave a wrong result"),
    ],
)
def test_a_failed_or_wrong_compilation_leaves_the_eager_step(compiled, message, monkeypatch, capsys):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda batch: compiled(forward, batch))
    torch.testing.assert_close(training(4, compiled=True), training(4), atol=0, rtol=0)
    assert capsys.readouterr().err.count(message) == 1


def test_a_wrongly_compiled_prediction_is_told_and_changes_nothing(monkeypatch, capsys):
    def with_halved_sizes(model, **_):
        return lambda images, sizes, **options: model(images, sizes / 2, **options)

    monkeypatch.setattr(torch, "compile", with_halved_sizes)
    torch.testing.assert_close(predictions(count=3, compile=True), predictions(count=3), atol=0, rtol=0)
    assert capsys.readouterr().err.count("The compiled network gave a wrong result") == 1


@pytest.mark.cuda
def test_on_a_gpu_graphs_predict_the_same(monkeypatch, capsys):
    replayed = predictions("cuda")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(batching, "triton_works", lambda device: False)
    torch.testing.assert_close(replayed, predictions("cuda"))


@pytest.mark.cuda
def test_on_a_gpu_graphs_train_the_same(capsys):
    device = torch.device("cuda", 0)
    replayed, _ = training(device=device, cuda_graphs=True)
    assert capsys.readouterr().err == ""
    torch.testing.assert_close(replayed, training(device=device)[0], atol=0.05, rtol=0.05)


@pytest.mark.cuda
def test_on_a_gpu_a_failed_capture_leaves_the_device_usable():
    device = torch.device("cuda", 0)
    waits = CudaGraphed(
        lambda values: [(values + torch.rand(1, device=device)).int().item()], device, after=1
    )
    assert [waits(torch.tensor([n], device=device))[0] for n in range(3)] == [0, 1, 2]
    assert not waits.capturing
