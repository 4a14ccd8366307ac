"""Replaying recorded operators gives what running the Python again gives."""

import numpy as np
import pytest
import torch
from helpers import tiny_model, truth_of
from test_step import CPU, PLAN
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from frcnn import graphs
from frcnn.config import DetectSettings
from frcnn.data.loader import Batch
from frcnn.inference.predictor import Predictor
from frcnn.training.step import TrainStep

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Tape(TorchDispatchMode):
    """A CUDA graph's behaviour on a CPU: fixed operators on fixed memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.originals, self.made = [], [], set()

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
def start_recording(monkeypatch):
    def record(self, call):
        with torch.random.fork_rng([]), Tape() as tape:
            results = call()
        for tensor, original in reversed(tape.originals):
            if not torch.equal(tensor, original):
                tensor.data.copy_(original)
        return tape.replay, results

    Tape.replays = 0
    monkeypatch.setattr(graphs.Replayed, "_record", record)
    return lambda: monkeypatch.setattr(graphs, "can_record", lambda device: True)


def trained_on_two_shapes():
    step, losses = TrainStep(tiny_model(), PLAN, CPU, torch.float32), []
    for number in range(12):
        images = torch.randint(256, (2, 64, 64 + 32 * (number % 2), 3), dtype=torch.uint8)
        batch = Batch(images, truth_of([[[number, 5, 40, 40 + number]]] * 2, rows=4))
        losses.append(step(batch, 1 / (1 + number)))
    return losses, step.average.state_dict()


def predictions(device):
    predictor, rng = Predictor(tiny_model().to(device), torch.float32), np.random.default_rng(0)
    images = [rng.integers(256, size=(90 + number % 3, 128, 3), dtype=np.uint8) for number in range(30)]
    found = [
        next(predictor.stream([image], 0.26 * (i % 2), DetectSettings())) for i, image in enumerate(images)
    ]
    return [(detections.boxes, detections.scores) for detections in found]


def test_a_replayed_step_trains_the_same_weights(start_recording):
    expected = trained_on_two_shapes()
    start_recording()
    torch.testing.assert_close(trained_on_two_shapes(), expected)
    assert Tape.replays == 7


def test_a_replayed_prediction_follows_its_image_and_its_settings(start_recording):
    expected = predictions(CPU)
    start_recording()
    torch.testing.assert_close(predictions(CPU), expected)
    assert Tape.replays == 10


def test_work_that_cannot_be_recorded_still_runs(start_recording, monkeypatch, capsys):
    def refuse(self, call):
        raise RuntimeError("operation not permitted when stream is capturing")

    start_recording()
    monkeypatch.setattr(graphs.Replayed, "_record", refuse)
    double = graphs.Replayed(lambda values: [2 * values], CPU, after=1)
    assert [double(torch.tensor(n))[0] for n in range(3)] == [0, 2, 4]
    assert capsys.readouterr().err.count("Could not record") == 1


@needs_cuda
def test_on_a_gpu_graphs_predict_the_same(monkeypatch, capsys):
    replayed = predictions("cuda")
    assert "Could not record" not in capsys.readouterr().err
    monkeypatch.setattr(graphs, "can_record", lambda device: False)
    torch.testing.assert_close(replayed, predictions("cuda"))


@needs_cuda
def test_on_a_gpu_a_failed_recording_leaves_the_device_usable():
    device = torch.device("cuda", 0)
    waits = graphs.Replayed(
        lambda values: [(values + torch.rand(1, device=device)).int().item()], device, after=1
    )
    assert [waits(torch.tensor([n], device=device))[0] for n in range(3)] == [0, 1, 2]
    assert not waits.recording
