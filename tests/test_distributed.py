"""Several processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import (
    CPU,
    PLAN,
    QUICK,
    QUICK_OPTIONS,
    RECIPE,
    Stepper,
    before_step,
    rows_of,
    tiny_model,
    train_options,
    write,
)
from test_resume import interrupt, rows

from frcnn import Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.runtime.distributed import SINGLE_PROCESS
from frcnn.runtime.launch import launch, loopback_interface
from frcnn.training.augment import training_augmenter
from frcnn.training.checkpoint import read_checkpoint
from frcnn.training.loader import Loader
from frcnn.training.plan import for_processes


def gradients_of_steps(few, group, batch, frozen=True):
    model = tiny_model(classes=list("abcd"))
    plan = replace(PLAN, recipe=replace(RECIPE, batch=batch), image_size=128, canvas=(128, 96))
    augmenter = training_augmenter(load_dataset(few).splits["train"], model.spec, plan, train_options())
    loader = Loader(augmenter, batch, 0, CPU, group, mosaic_share=lambda step: 0.5)
    step = Stepper(model, plan, group=group)
    if frozen:
        step.model.eval()
    results = []
    for _, own in zip(range(3), loader.batches(), strict=False):
        results.append([step(own, 0.0), *(parameter.grad.clone() for parameter in step.gradients.parameters)])
    return results, step.state_dict()


def in_every_way(few, group):
    gradients = [gradients_of_steps(few, group, batch)[0] for batch in (4, 3, 1)]  # 1 leaves a process idle
    states = group.all_gather(gradients_of_steps(few, group, 4, frozen=False)[1])
    seen = []
    squares = list(group.map(lambda own: [seen.append(n) or n * n for n in own], range(11), block=2))
    return gradients, states, squares, group.all_gather(seen)


def test_two_processes_give_the_gradients_of_one_and_stay_alike(few):
    with launch("cpu,cpu", partial(in_every_way, few)) as group:
        gradients, states, squares, seen = in_every_way(few, group)
    torch.testing.assert_close(gradients, in_every_way(few, SINGLE_PROCESS)[0], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert (squares, seen) == ([n * n for n in range(11)], [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10]])


@pytest.mark.report
def test_two_processes_score_and_predict_as_one(cli, trained, shapes, tmp_path):
    write(tmp_path / "bad.jpg", "text")
    results = []
    for device in ("cpu", "cpu,cpu"):
        options = ("--device", device, "--precision", "float32", "--json")
        scored = cli("val", trained.model, shapes, *options, "--out", device).json()
        done = cli("predict", trained.model, shapes / "val", tmp_path / "bad.jpg", shapes / "test", *options)
        assert (done.status, done.err.count("bad.jpg")) == (1, 1)
        found = [json.loads(line) for line in done.out.splitlines()]
        tables = rows_of(tmp_path / "cwd" / device / "classes.csv")
        assert sum(int(row["found"]) for row in tables) > 0
        results.append((scored, [(f["image"], [d["label"] for d in f["detections"]]) for f in found], tables))
    assert results[0] == results[1]


def workers():
    return [child for child in psutil.Process().children() if "frcnn.runtime.worker" in child.cmdline()]


def test_a_run_moves_to_two_devices_and_outlives_a_dead_worker(few, tmp_path):
    def kill_the_worker():
        (worker,) = workers()
        worker.kill()

    folder = interrupt(few, tmp_path / "run", step=2, epochs=3)
    with before_step(9, kill_the_worker), pytest.raises(FrcnnError, match="another process stopped"):
        Detector(device=["cpu", "cpu"]).train(resume=folder)
    assert read_checkpoint(folder).state.step == 9
    assert Detector(device="cpu").train(resume=folder).epochs == 3
    assert [row["epoch"] for row in rows(folder)] == ["1", "2", "3"]


def fail(group):
    raise FrcnnError("the worker's own cause")


def test_a_workers_error_reaches_the_user():
    with pytest.raises(FrcnnError, match="the worker's own cause"), launch("cpu,cpu", fail) as group:
        group.all_reduce_max(0)


def test_a_timed_run_on_two_devices_ends_together(few, tmp_path, capsys):
    detector = Detector("tiny", "cpu,cpu")
    run = detector.train(few, out=tmp_path / "run", **{**QUICK, "epochs": None, "time": 12, "tile": 96})
    last = rows(run.folder)[-1]
    assert (float(last["epoch"]), last["AP"] != "") == (run.epochs, True)
    assert "on cpu and 1 more" in capsys.readouterr().err
    assert (detector.model.spec.tile, len(detector.classes)) == (96, 4)
    assert workers() == []


def test_a_callback_stops_every_process(few, tmp_path):
    detector = Detector("tiny", "cpu,cpu")
    options = {**QUICK, "epochs": 50, "callbacks": [lambda row: row["epoch"] == 2]}
    run = detector.train(few, out=tmp_path / "run", **options)
    assert (run.epochs, run.scores.images, workers()) == (2, 6, [])
    assert pytest.approx(run.scores.AP50, abs=1e-3) == detector.val(few).AP50


def test_the_loopback_interface_is_found_by_its_address(monkeypatch):
    on_windows = {"Ethernet": ["192.0.2.7"], "Loopback Pseudo-Interface 1": ["::1", "127.0.0.1"]}
    interfaces = {name: [SimpleNamespace(address=own) for own in owns] for name, owns in on_windows.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert loopback_interface() == "Loopback Pseudo-Interface 1"


def test_the_batch_and_the_learning_rate_grow_with_the_processes():
    assert for_processes(RECIPE, 10_000, 4) == replace(RECIPE, batch=8, lr=2e-3)
    assert for_processes(replace(RECIPE, optimizer="sgd"), 10_000, 4).lr == 4e-3
    assert for_processes(RECIPE, 20, 4) == RECIPE


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for own in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            own.kill()
    process.wait()


class Torchrun(ExitStack):
    """Starts the nodes of one job, and leaves none running."""

    def __init__(self, data, folder):
        super().__init__()
        self.data = data
        self.folder = folder
        self.nodes = []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self, *options, **environment):
        command = [
            *(sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", *options),
            *(
                Path(__file__).with_name("run_cli.py"),
                "train",
                self.data,
                *QUICK_OPTIONS,
                "--epochs=4",
                "--json",
            ),
        ]
        loopback = loopback_interface()
        environment = os.environ | environment | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
        paths = (self.folder / f"{len(self.nodes)}.{kind}" for kind in ("out", "err"))
        out, err = (self.enter_context(path.open("w")) for path in paths)
        self.nodes.append(
            node := subprocess.Popen(command, cwd=self.folder, env=environment, stdout=out, stderr=err)
        )
        self.callback(lambda: node.poll() is None and kill_tree(node))
        return node

    def printed(self, kind):
        return "".join(path.read_text() for path in self.folder.glob(f"*.{kind}"))

    def wait_for_epoch(self, epoch):
        limit = time.monotonic() + 300
        while not any(
            path.read_text().count("\n") > epoch for path in self.folder.glob("runs/*/metrics.csv")
        ):
            assert (self.nodes[0].poll(), time.monotonic() < limit) == (None, True), self.printed("err")
            time.sleep(0.05)

    def assert_resumed_and_finished(self, *nodes):
        assert [node.wait(300) for node in nodes] == [0] * len(nodes), self.printed("err")
        assert "Resuming after step" in self.printed("err")
        folder = self.folder / json.loads(self.printed("out"))["folder"]
        assert [row["epoch"] for row in rows(folder)] == ["1", "2", "3", "4"]


@pytest.mark.slow
def test_two_torchrun_nodes_finish_after_one_is_killed_and_restarted(shapes, tmp_path):
    def node(is_host):
        return job.start(
            *("--nnodes=2", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-id=job"),
            f"--rdzv-endpoint=127.0.0.1:{job.port}",
            f"--rdzv-conf=is_host={is_host},keep_alive_interval=1,last_call_timeout=1",
            TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        )

    with Torchrun(shapes, tmp_path) as job:
        host = node(1)
        other = node(0)
        job.wait_for_epoch(2)
        kill_tree(other)
        job.assert_resumed_and_finished(node(0), host)


@pytest.mark.slow
def test_torchrun_restarts_a_killed_process_at_the_first_try(shapes, tmp_path):
    with Torchrun(shapes, tmp_path) as job:
        node = job.start("--nproc-per-node=2", "--max-restarts=1", f"--master-port={job.port}")
        job.wait_for_epoch(2)
        psutil.Process(node.pid).children()[0].kill()
        job.assert_resumed_and_finished(node)
