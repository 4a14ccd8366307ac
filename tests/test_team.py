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

import psutil
import pytest
import torch
from helpers import QUICK, QUICK_OPTIONS, tiny_model, write
from test_resume import before_step, interrupt, rows
from test_step import CPU, PLAN, RECIPE

from frcnn import Detector, FrcnnError
from frcnn.data.augment import Augmenter
from frcnn.data.discovery import load_dataset
from frcnn.data.loader import Loader
from frcnn.team.joining import together
from frcnn.team.members import current_team
from frcnn.training.checkpoint import read_checkpoint
from frcnn.training.plan import for_processes
from frcnn.training.step import TrainStep


def gradients_of_steps(few, batch, frozen=True):
    samples = load_dataset(few).splits["train"]
    loader = Loader(Augmenter(samples, 128, (128, 96), True), batch, 0, CPU)
    loader.mosaic_share = lambda step: 0.5
    model = tiny_model(classes=list("abcd"))
    step = TrainStep(model, replace(PLAN, recipe=replace(RECIPE, batch=batch)), CPU, torch.float32)
    if frozen:
        step.model.eval()
    results = []
    for _, own in zip(range(3), loader.batches(), strict=False):
        results.append([step(own, 0.0), *(parameter.grad.clone() for parameter in step.gradients.parameters)])
    return results, step.state()


def in_every_way(few):
    gradients = [gradients_of_steps(few, batch)[0] for batch in (4, 3, 1)]  # the last leaves a process idle
    team, seen = current_team.get(), []
    squares = list(team.mapped(lambda own: [seen.append(n) or n * n for n in own], range(11), block=2))
    return (
        gradients,
        team.gathered(gradients_of_steps(few, 4, frozen=False)[1]),
        squares,
        team.gathered(seen),
    )


def test_two_processes_give_the_gradients_of_one_and_stay_alike(few):
    with together("cpu,cpu", partial(in_every_way, few)):
        gradients, states, squares, seen = in_every_way(few)
    torch.testing.assert_close(gradients, in_every_way(few)[0], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert (squares, seen) == ([n * n for n in range(11)], [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10]])


def test_two_processes_score_and_predict_as_one(cli, trained, shapes, tmp_path):
    write(tmp_path / "bad.jpg", "text")
    results = []
    for device in ("cpu", "cpu,cpu"):
        options = ("--device", device, "--precision", "float32", "--json")
        scored = cli("val", trained.model, shapes, *options, "--out", device).json()
        done = cli("predict", trained.model, shapes / "val", tmp_path / "bad.jpg", shapes / "test", *options)
        assert (done.status, done.err.count("bad.jpg")) == (1, 1)
        found = [json.loads(line) for line in done.out.splitlines()]
        tables = sorted(path.name for path in (tmp_path / "cwd" / device).iterdir())
        results.append((scored, [(f["image"], [d["label"] for d in f["detections"]]) for f in found], tables))
    assert results[0] == results[1]


def test_a_run_moves_to_two_devices_and_outlives_a_dead_helper(few, tmp_path):
    def kill_the_helper():
        (helper,) = (child for child in psutil.Process().children() if "frcnn.team.helper" in child.cmdline())
        helper.kill()

    folder = interrupt(few, tmp_path / "run", step=2, epochs=3)
    with before_step(9, kill_the_helper), pytest.raises(FrcnnError, match="another process stopped"):
        Detector(device=["cpu", "cpu"]).train(resume=folder)
    assert read_checkpoint(folder).progress.step == 9
    assert Detector(device="cpu").train(resume=folder).epochs == 3
    assert [row["epoch"] for row in rows(folder)] == ["1", "2", "3"]


def fail():
    raise FrcnnError("the helper's own cause")


def test_a_helpers_error_reaches_the_user():
    with pytest.raises(FrcnnError, match="the helper's own cause"), together("cpu,cpu", fail) as team:
        team.most(0)


def test_a_timed_run_on_two_devices_ends_together(few, tmp_path):
    detector = Detector("small", "cpu,cpu")
    run = detector.train(few, out=tmp_path / "run", **{**QUICK, "epochs": None, "time": 12, "tile": 96})
    assert (run.report.exists(), len(detector.classes)) == (True, 4)


def test_the_batch_and_the_rate_grow_with_the_processes():
    assert for_processes(RECIPE, 10_000, 4) == replace(RECIPE, batch=8, lr=2e-3)
    assert for_processes(replace(RECIPE, optimiser="sgd"), 10_000, 4).lr == 4e-3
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
        self.data, self.folder, self.nodes = data, folder, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self, *options, **environment):
        command = [
            *(sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", *options),
            *("-m", "frcnn", "train", self.data, *QUICK_OPTIONS, "--epochs=4", "--json"),
        ]
        loopback = "lo0" if sys.platform == "darwin" else "lo"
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


def test_two_torchrun_nodes_finish_after_one_is_killed_and_restarted(shapes, tmp_path):
    def node(is_host):
        return job.start(
            *("--nnodes=2", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-id=job"),
            f"--rdzv-endpoint=127.0.0.1:{job.port}",
            f"--rdzv-conf=is_host={is_host},keep_alive_interval=1,last_call_timeout=1",
            TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        )

    with Torchrun(shapes, tmp_path) as job:
        host, other = node(1), node(0)
        job.wait_for_epoch(2)
        kill_tree(other)
        job.assert_resumed_and_finished(node(0), host)


def test_torchrun_restarts_a_killed_process_at_the_first_try(shapes, tmp_path):
    with Torchrun(shapes, tmp_path) as job:
        node = job.start("--nproc-per-node=2", "--max-restarts=1", f"--master-port={job.port}")
        job.wait_for_epoch(2)
        psutil.Process(node.pid).children()[0].kill()
        job.assert_resumed_and_finished(node)
