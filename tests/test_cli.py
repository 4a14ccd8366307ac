import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_OPTIONS, shrunk, write, write_image
from PIL import Image

from frcnn import Detector
from frcnn.cli import _COMMANDS, _parse
from frcnn.weights.presets import PRESETS


def test_train_prints_json_alone_and_never_overwrites(cli, few, tmp_path):
    words = ("train", few, "--out", tmp_path / "run", "--epochs", 1, *QUICK_OPTIONS, "--json")
    first = cli(*words)
    assert (first.status, first.json()["model"]) == (0, str(tmp_path / "run/best.safetensors"))
    assert "val AP" in first.err
    files = {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert files.keys() >= {"best.safetensors", "config.json", "metrics.csv"}

    second = cli(*words)
    assert (second.status, second.out) == (1, "")
    assert "already holds a run" in second.err
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()}


def test_without_out_each_run_gets_a_new_folder(cli, few, trained):
    words = ("train", few, "--model", trained.model, "--imgsz", 64, "--epochs", 1, "--json")
    assert [cli(*words).json()["folder"] for _ in range(2)] == ["runs/train", "runs/train-2"]


def test_val_prints_the_agreed_keys_or_a_table(cli, trained, shapes):
    scores = cli("val", trained.model, shapes, "--split", "test", "--json").json()
    assert all(0 < scores[key] <= 1 for key in ("AP", "AP50", "AP75", "APs", "APm", "AR100", "voc07", "voc"))
    assert scores["APl"] is None
    table = cli("val", trained.folder, shapes, "--split", "test").out.splitlines()
    assert [line.split()[0] for line in table[1:7]] == [
        "class",
        "circle",
        "square",
        "triangle",
        "star",
        "all",
    ]
    assert f"{scores['AP']:.3f}" in table[6]


def test_predict_json_is_one_line_an_image_and_writes_nothing(cli, trained, shapes, tmp_path):
    done = cli("predict", trained.model, shapes / "test/images", "--conf", 0.1, "--json")
    lines = [json.loads(line) for line in done.out.splitlines()]
    assert [line["image"] for line in lines] == sorted(map(str, (shapes / "test/images").iterdir()))
    assert (list(lines[0]), lines[0]["width"]) == (["image", "width", "height", "detections"], 160)
    assert list(lines[0]["detections"][0]) == ["box", "label", "score"]
    assert not any((tmp_path / "cwd").iterdir())


def test_drawn_images_overwrite_neither_each_other_nor_their_sources(cli, trained, tmp_path):
    sources = [write_image(tmp_path / "in/a.jpg"), write_image(tmp_path / "in/deep/a.png", (70, 90))]
    before = sources[0].read_bytes()
    assert cli("predict", trained.model, tmp_path / "in", "--out", tmp_path / "in").status == 0
    assert sources[0].read_bytes() == before
    assert [Image.open(tmp_path / f"in/a-{n}.jpg").size for n in (2, 3)] == [(100, 50), (70, 90)]


def test_predict_goes_on_past_a_bad_image_and_fails_at_the_end(cli, trained, tmp_path):
    good = write_image(tmp_path / "in/b.jpg")
    write(tmp_path / "in/a.jpg", good.read_bytes()[:700])
    done = cli("predict", trained.model, tmp_path / "in", "--json")
    assert (done.status, done.json()["image"]) == (1, str(good))
    assert "a.jpg" in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train nowhere", "nowhere: no such file"),
        ("train .", "no images"),
        ("train DATA --epochs 0", "epochs must be a whole number"),
        ("train DATA --epochs many", "invalid int"),
        ("train DATA --time soon", "not a duration"),
        ("train DATA --model smal", "did you mean 'small'"),
        ("train DATA --device tpu", "device 'tpu'"),
        ("train DATA --device 63", "not available"),
        ("train DATA --backbone nothing", "not a timm model"),
        ("train DATA --model MODEL --backbone resnet18", "keeps its own backbone"),
        ("train DATA --model MODEL --out MODEL", "this is a file"),
        ("val MODEL DATA --split dev", "no dev split, only train, val, test"),
        ("val none.json DATA", "none.json: No such file"),
        ("predict MODEL . ", "no images"),
        ("predict MODEL none.jpg", "none.jpg"),
        ("predict MODEL DATA --conf 50", "from 0 to 1"),
        ("predict DATA DATA", "best.safetensors"),
        ("tran", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, shapes, trained, tmp_path, words, message):
    done = cli(*({"DATA": shapes, "MODEL": trained.model}.get(word, word) for word in words.split()))
    assert done.status != 0
    assert done.out == ""
    assert done.err.splitlines()[-1].startswith("frcnn: error: ")
    assert message in done.err.splitlines()[-1]
    assert not any((tmp_path / "cwd").iterdir())


def test_the_program_ends_with_its_output_its_status_and_no_noise(trained, photo, tmp_path):
    words = ["predict", trained.model, photo, write(tmp_path / "bad.jpg", "text"), "--json"]
    done = subprocess.run([sys.executable, "-m", "frcnn", *words], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout.splitlines()[0])["image"]) == (1, str(photo))
    assert all(line.startswith("frcnn:") for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    ("cores", "chosen", "expected"), [(2, None, "PASSIVE"), (2, "ACTIVE", "ACTIVE"), (16, None, "None")]
)
def test_idle_threads_sleep_on_few_cores_unless_the_user_chose(cores, chosen, expected, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if chosen:
        monkeypatch.setenv("OMP_WAIT_POLICY", chosen)
    code = "import os, frcnn; print(os.getenv('OMP_WAIT_POLICY'))"
    output = subprocess.check_output([sys.executable, "-X", f"cpu_count={cores}", "-c", code], text=True)
    assert output.strip() == expected


def test_help_and_reading_labels_load_no_torch(shapes):
    code = (
        "import sys, frcnn.cli, frcnn.metrics.results_file as m;"
        "m.load_dataset(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, shapes]).returncode == 0


@pytest.mark.parametrize(
    ("words", "right"),
    [
        ("predict m x --iou 0.5", "--nms"),
        ("predict --confidence=0.5 m x", "--conf"),
        ("train --batch-size 8 x", "--batch"),
        ("train x --epoch 3", "--epochs"),
        ("export m --format onnx", "--to"),
    ],
)
def test_an_unknown_option_suggests_the_right_one(cli, words, right):
    done = cli(*words.split())
    assert (done.status, f"(did you mean {right}?)" in done.err) == (2, True)


@pytest.mark.parametrize("command", [None, *_COMMANDS])
def test_each_help_has_examples_that_parse(cli, command):
    text = cli(*filter(None, [command]), "--help").out
    examples = text.partition("\nexamples:\n")[2].splitlines()
    parsed = {_parse(shlex.split(example)[1:]).command for example in examples}
    assert parsed == {command} if command else len(parsed) > 2


@pytest.mark.report
def test_the_demo_learns_and_says_where_its_results_are(cli, monkeypatch):
    """The one test that downloads weights. It counts steps, so that a slow machine learns as much."""
    train = Detector.train
    monkeypatch.setitem(PRESETS, "small", shrunk(PRESETS["small"]))
    monkeypatch.setattr(
        Detector, "train", lambda self, data, out, time: train(self, data, out=out, epochs=1, imgsz=128)
    )
    places = cli("demo", "--json").json()
    assert places["test"]["AP50"] > 0.2
    assert places["test"] == Detector(places["model"]).val(places["data"], split="test").to_dict()
    assert "triangle" in Path(places["report"]).read_text()
    drawn = sorted(Path(places["pictures"]).glob("*.jpg"))
    assert len(drawn) == places["test"]["images"] == 24
    plain = Image.open(Path(places["data"], "test/images", drawn[0].name))
    assert abs(np.asarray(Image.open(drawn[0]), int) - plain).max() > 100
