"""Runs that are killed, interrupted or out of disk space, and then go on."""

import csv
import json
import multiprocessing
import random
import resource
import shutil
import signal
import time

import pytest
import torch
from helpers import FIXTURES, QUICK, QUICK_OPTIONS, before_step, without_report, write, write_image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from frcnn import Detector, FrcnnError
from frcnn.cli import main
from frcnn.training import run_folder
from frcnn.training.callbacks import checkpointer
from frcnn.training.checkpoint import CHECKPOINT_VERSION, read_checkpoint
from frcnn.training.step import TrainStep
from frcnn.training.validation import Validator

TWO_EPOCHS = {**QUICK, "epochs": 2}


def interrupt(data, out, step=8, model="tiny", **options):
    with before_step(step - 1, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        Detector(model, "cpu", precision="float32").train(data, out=out, **{**TWO_EPOCHS, **options})
    return out


@pytest.fixture(scope="module")
def stopped_once(shared, few):
    return shared("stopped", lambda path: interrupt(few, path))


@pytest.fixture
def stopped(stopped_once, tmp_path):
    return shutil.copytree(stopped_once, tmp_path / "run")


def rows(folder):
    timed = ("seconds", "images_per_second")
    with (folder / "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if k not in timed} for row in csv.DictReader(file)]


def assert_same_run(folder, expected):
    weights = [load_file(own / "best.safetensors") for own in (folder, expected)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert rows(folder) == rows(expected)
    scores = [json.loads((own / "result.json").read_text())["val"] for own in (folder, expected)]
    assert scores[0] == scores[1]


def train_and_count(words, steps):
    call = TrainStep.__call__

    def counted(self, batch, step, lr_scale):
        steps.value = step
        return call(self, batch, step, lr_scale)

    TrainStep.__call__ = counted
    checkpointer.SECONDS_BETWEEN_CHECKPOINTS = 0.05
    without_report(pytest.MonkeyPatch())
    raise SystemExit(main(words))


@pytest.mark.slow
def test_twenty_kills_change_no_weight(shapes, tmp_path):
    context = multiprocessing.get_context("forkserver")  # so that torch is imported once
    context.set_forkserver_preload(["frcnn.training.trainer", "frcnn.detector", "torch._dynamo", "pytest"])
    steps = context.RawValue("i")
    rng = random.Random(0)
    folder = tmp_path / "killed"
    staging = folder / ".checkpoint.safetensors.partial"

    def start(*words):
        steps.value = -1
        process = context.Process(target=train_and_count, args=(["train", *map(str, words)], steps))
        process.start()
        return process

    first = (shapes, *QUICK_OPTIONS, "--epochs", 3, "--out")
    start(*first, tmp_path / "calm").join()
    last = steps.value
    during_a_save = 0
    for number, step in enumerate([0, *sorted(rng.randrange(last - 10) for _ in range(18)), last]):
        process = start("--resume", folder) if number else start(*first, folder)
        while process.is_alive() and (steps.value < step or (number % 3 == 2 and not staging.exists())):
            time.sleep(0.001)
        time.sleep(0 if number % 3 == 2 else rng.uniform(0, 0.06))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_a_save += staging.exists()
        if number < 19:
            shutil.rmtree(staging, ignore_errors=True)  # to tell the next one from this
    start("--resume", folder).join()
    assert during_a_save >= 3
    assert_same_run(folder, tmp_path / "calm")
    assert not [*folder.glob("*checkpoint*")]


@pytest.mark.parametrize(
    "options",
    [{}, {"tile": 144}, {"model": "tiny-sgd", "imgsz": 64}],
    ids=["whole images", "crops", "SGD without an EMA"],
)
def test_ctrl_c_saves_and_says_how_to_go_on(options, few, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(few.parent)
    folder = interrupt("set", tmp_path / "my run", **options)
    assert f"frcnn train --resume '{folder}'" in capsys.readouterr().err
    assert read_checkpoint(folder).state.step == 8
    monkeypatch.chdir(tmp_path)
    run = Detector().train(resume="my run")
    calm = Detector(options.get("model", "tiny"), "cpu", precision="float32")
    calm.train(few, out="calm", **{k: v for k, v in {**TWO_EPOCHS, **options}.items() if k != "model"})
    assert_same_run(folder, tmp_path / "calm")
    assert Detector().train(resume="my run") == run
    assert "has finished" in capsys.readouterr().err


def test_sigterm_in_a_validation_saves_too(cli, few, monkeypatch):
    evaluate = Validator._evaluate
    with monkeypatch.context() as patch:
        patch.setattr(Validator, "_evaluate", lambda *a: signal.raise_signal(signal.SIGTERM) or evaluate(*a))
        assert cli("train", few, *QUICK_OPTIONS, "--epochs", 1, "--out", "run").status == 143
    assert "no model yet" in cli("predict", "run", few).err
    assert "--resume run" in cli("train", few, "--out", "run").err
    assert cli("train", few, *QUICK_OPTIONS, "--epochs", 1, "--resume", "run", "--json").json()["epochs"] == 1
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_time_spent_and_the_best_score_are_kept(few, tmp_path):
    folder = interrupt(few, tmp_path / "run", epochs=None, time="1h")
    with safe_open(path := folder / "checkpoint.safetensors", "pt") as file:
        progress = json.loads(file.metadata()["progress"]) | {"seconds": 3599}
        save_file(load_file(path), path, file.metadata() | {"progress": json.dumps(progress)})
    with safe_open(path := folder / "best.safetensors", "pt") as file:
        save_file(load_file(path), path, file.metadata() | {"validation_AP": "1.1"})
    best = path.read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("frcnn.training.validation._OBJECTS_TO_CHOOSE_BY", 1)
        run = Detector().train(resume=folder)
    assert (run.epochs, run.seconds > 3599, path.read_bytes()) == (1.5, True, best)
    assert run.scores == Detector(path, "cpu", precision="float32").val(few)


def test_a_full_disk_leaves_the_last_checkpoint(cli, stopped):
    before = (stopped / "checkpoint.safetensors").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 10, limits[1]))
    try:
        done = cli("train", "--resume", stopped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (done.status, "cannot save" in done.err.splitlines()[-1]) == (1, True)
    assert "The last checkpoint is whole" in done.err
    assert (stopped / "checkpoint.safetensors").read_bytes() == before
    assert not [*stopped.glob("*partial")]
    assert cli("train", "--resume", stopped).status == 0


def test_two_runs_cannot_write_one_folder(cli, stopped):
    with run_folder.locked(stopped):
        assert "another run is writing" in cli("train", "--resume", stopped).err


def test_a_moved_set_is_the_same_and_a_changed_one_is_explained(cli, stopped, few, tmp_path):
    data = shutil.copytree(few, tmp_path / "changed")
    images = sorted((data / "train/images").iterdir())
    images[0].unlink()
    write_image(images[1], (160, 128))
    write(data / f"train/labels/{images[2].stem}.txt", "0 0.5 0.5 0.2 0.2")
    write_image(data / "val/images/new.jpg")
    message = cli("train", data, "--resume", stopped).err.splitlines()[-1]
    for kind, name in zip(
        ("removed:", "other pixels in", "other labels in", "added:"),
        (*(image.name for image in images[:3]), "new.jpg"),
        strict=True,
    ):
        assert f"{kind} 1 image ({name})" in message
    write(data / "data.yaml", (data / "data.yaml").read_text().replace("star", "sun"))
    assert "the classes were" in cli("train", data, "--resume", stopped).err
    assert cli("train", shutil.make_archive(tmp_path / "moved", "zip", few), "--resume", stopped).status == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --resume RUN --epochs 9", "has epochs=2, and cannot go on with epochs=9"),
        ("train --resume RUN --model base", "has model=tiny"),
        ("train --resume RUN --out other", "stays in its folder"),
        ("train --resume nowhere", "no checkpoint.safetensors"),
        ("predict RUN/checkpoint.safetensors RUN", "a checkpoint is not a model"),
    ],
)
def test_a_mistake_is_explained(cli, stopped, words, message):
    done = cli(*(word.replace("RUN", str(stopped)) for word in words.split()))
    assert (done.status, message in done.err) == (1, True)


def test_a_damaged_or_newer_checkpoint_is_explained(stopped):
    path = stopped / "checkpoint.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    for change, message in [({"format_version": "99"}, "upgrade"), ({"setup": "{}"}, "damaged")]:
        save_file(load_file(path), path, metadata | change)
        with pytest.raises(FrcnnError, match=message):
            Detector().train(resume=stopped)
    write(path, path.read_bytes()[:-9])
    with pytest.raises(FrcnnError, match="damaged"):
        Detector().train(resume=stopped)


@pytest.mark.parametrize("version", range(1, CHECKPOINT_VERSION + 1))
def test_a_checkpoint_of_each_released_version_is_taken_up_whole(version, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(FIXTURES / f"checkpoint-{version}.safetensors", tmp_path / "run/checkpoint.safetensors")
    saved = read_checkpoint(tmp_path / "run")
    call = TrainStep.__call__
    taken_up = []

    def noting(self, *args):
        taken_up.append({name: value.clone() for name, value in self.state_dict().items()})
        return call(self, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", noting)
        run = Detector().train(FIXTURES / "checkpoint-data", resume=tmp_path / "run")
    torch.testing.assert_close(taken_up[0], saved.tensors, atol=0, rtol=0, check_stride=False)
    assert (len(taken_up), run.epochs) == (3, 4)
    assert float(rows(run.folder)[0]["loss"]) == pytest.approx(saved.state.history[0][1]["loss"], rel=1e-5)
    with pytest.raises(FrcnnError, match="was trained on every labelled image"):
        Detector(shutil.copy(run.model, tmp_path)).val(FIXTURES / "checkpoint-data/train")
