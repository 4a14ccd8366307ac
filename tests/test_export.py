"""Exports, run as their users would run them."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from export_helpers import LIKE_THE_KERAS_RPN, LIKE_TORCHVISION, assert_same, run_the_docs, untrained
from helpers import QUICK, write, write_image
from PIL import Image
from runtime_support import refused_by_cuda

from frcnn import Detector, FrcnnError
from frcnn.export import exporting
from frcnn.export.agreement import EXACT, compare
from frcnn.export.samples import find_samples
from frcnn.inference.runtimes import open_runtime
from frcnn.weights.model_file import load_model, save_model


def test_the_onnx_file_is_standard_and_tells_nothing_of_this_machine(exported, trained, photo, tmp_path):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    assert ([i.name for i in model.graph.input], list(model.functions)) == (["image"], [])
    assert refused_by_cuda(exported) == []
    assert b".py" not in exported.read_bytes()
    shutil.copy(exported, tmp_path)
    assert (
        run_the_docs("onnxruntime", tmp_path, photo)
        == sorted(Detector(trained.model).predict(photo).names)
        != []
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (900, 2), (128, 128), (1999, 1001)])
def test_an_empty_image_of_any_size_gives_no_rows(exported, size):
    boxes, scores, labels = open_runtime(exported, None, None)(np.full((*size, 3), 128, np.uint8), 0.9)
    assert (boxes.shape, scores.shape, labels.shape, labels.dtype) == ((0, 4), (0,), (0,), np.int64)


def test_val_and_predict_take_an_export_and_load_no_torch(cli, exported, trained, shapes, photo):
    original = Detector(trained.model, "cpu", precision="float32")
    assert cli("val", exported, shapes, "--json").json()["AP"] == pytest.approx(
        original.val(shapes).AP, abs=1e-3
    )
    assert_same(Detector(exported).predict(photo, conf=0.02), original.predict(photo, conf=0.02))
    code = "import sys, frcnn.cli; assert not frcnn.cli.main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, "predict", exported, photo, "--json"]).returncode == 0


def test_openvino_with_int8_layers(cli, trained, shapes, photo, tmp_path):
    words = ("--to", "openvino", "--out", tmp_path / "ir", "--int8")
    assert cli("export", trained.folder, *words, "--json").json() == {"export": str(tmp_path / "ir")}
    assert sorted(path.name for path in (tmp_path / "ir").iterdir()) == ["model.bin", "model.xml"]
    assert 'element_type="i8"' in (tmp_path / "ir/model.xml").read_text()
    assert pytest.approx(trained.scores.AP50, abs=0.05) == Detector(tmp_path / "ir").val(shapes).AP50
    # At the network's size, since the two resize a little differently and int8 is sensitive to that.
    Image.open(photo).resize((128, 102)).save(fitted := tmp_path / "fitted.png")
    expected = Detector(tmp_path / "ir").predict(fitted).names
    assert run_the_docs("openvino", tmp_path / "ir", fitted) == sorted(expected) != []


def test_int8_finds_the_runs_images_after_the_project_has_moved(few, tmp_path, monkeypatch):
    shutil.copytree(few, tmp_path / "project/data")
    monkeypatch.chdir(tmp_path / "project")
    Detector("tiny", "cpu").train("data", out="runs/a", **QUICK)
    monkeypatch.chdir(tmp_path)
    model = (tmp_path / "project").rename(tmp_path / "moved") / "runs/a/best.safetensors"
    assert str(tmp_path) not in model.with_name("config.json").read_text()

    def samples(path=model):
        return find_samples(None, path, load_model(path).spec, int8=True)

    assert sorted(samples()) == sorted(map(str, tmp_path.glob("moved/data/train/images/*")))
    with pytest.raises(FrcnnError, match=r"int8 needs samples.*not in its run's folder"):
        samples(Path(shutil.copy(model, tmp_path)))
    for image in samples():
        write_image(Path(image), (160, 128))
    with pytest.raises(FrcnnError, match=r"int8 needs samples.*no longer holds"):
        samples()


@pytest.mark.parametrize("changes", [LIKE_TORCHVISION, LIKE_THE_KERAS_RPN], ids=["torchvision", "keras"])
def test_the_reference_designs(changes, photo, tmp_path):
    original = untrained(tmp_path / "m.safetensors", **changes)
    copy = Detector(original.export(to="onnx", out=tmp_path / "m.onnx"))
    assert refused_by_cuda(copy.path) == []
    # The strip has fewer anchors than a map may offer.
    for image in (
        Image.open(photo),
        Image.open(photo).resize((40, 300)),
        Image.open(photo).resize((500, 30)),
    ):
        expected = original.predict(image, conf=0)[:5]
        assert_same(copy.predict(image, conf=0)[:5], expected)


@pytest.mark.parametrize(("to", "name"), [("onnx", "m.onnx"), ("openvino", "m.xml")])
def test_tiles_are_part_of_the_export(to, name, trained, shapes, tmp_path):
    model = load_model(trained.model)
    save_model(model, tmp_path / "m.safetensors", replace(model.spec, tile=160, largest_object=60.0))
    original = Detector(tmp_path / "m.safetensors", "cpu", precision="float32")
    copy = Detector(original.export(to=to, out=tmp_path / name), precision="float32")
    pictures = [np.asarray(Image.open(path)) for path in sorted((shapes / "test/images").iterdir())]
    sheet = np.vstack([np.hstack(pictures[row : row + 4]) for row in (0, 4, 8)])
    images = {"sheet": sheet, "one": pictures[0]}
    results = [
        [(found.boxes, found.scores, found.labels) for found in own.predict([*images.values()], conf=0)]
        for own in (original, copy)
    ]
    agreement = compare(*results, images, 0.3, EXACT)
    assert to != "onnx" or refused_by_cuda(copy.path) == []
    assert agreement.twinned > 0.95 * agreement.compared > 50
    assert len(copy.predict(np.zeros((300, 20, 3), np.uint8), conf=1)) == 0


@pytest.mark.slow
def test_savedmodel_runs_in_plain_tensorflow(tensorflow, cli, trained, photo, tmp_path):
    assert cli("export", trained.model, "--to", "savedmodel", "--out", tmp_path / "saved").status == 0
    assert run_the_docs("tensorflow", tmp_path, photo) == sorted(Detector(trained.model).predict(photo).names)
    assert b"site-packages" not in (tmp_path / "saved/saved_model.pb").read_bytes()
    assert "is for TensorFlow" in cli("predict", tmp_path / "saved", photo).err


@pytest.mark.parametrize(
    "changes",
    [LIKE_TORCHVISION, {**LIKE_THE_KERAS_RPN, "pixel_range": [7000.0, 8000.0]}],
    ids=["torchvision", "keras, 16 bits"],
)
@pytest.mark.slow
def test_savedmodel_of_the_reference_designs(tensorflow, changes, tmp_path, capsys):
    untrained(tmp_path / "m.safetensors", **changes).export(to="savedmodel", out=tmp_path / "saved")
    twinned, compared = map(int, re.search(r"(\d+) of (\d+) detections", capsys.readouterr().err).groups())
    assert twinned >= 0.85 * compared > 30
    assert "torchax" not in sys.modules  # it would break torch.compile


def test_savedmodel_without_its_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(
        write(tmp_path / "absent/jax.py", "raise ModuleNotFoundError(name='jax')").parent
    )
    with pytest.raises(FrcnnError, match=r"pip install .*\[savedmodel\]"):
        untrained(tmp_path / "m.safetensors").export(to="savedmodel", out=tmp_path / "saved")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda boxes, scores, labels: (boxes + 1, scores, labels),
        lambda boxes, scores, labels: (boxes, scores * 0.8, labels),
        lambda boxes, scores, labels: (boxes, scores + 0.1 * (scores == scores.max()), labels),
        lambda boxes, scores, labels: (boxes, scores, (labels + 1) % 4),
        lambda boxes, scores, labels: (boxes[:0], scores[:0], labels[:0]),
        lambda boxes, scores, labels: (boxes, scores * np.nan, labels),
    ],
)
def test_an_export_that_disagrees_fails_and_leaves_nothing(
    spoil, cli, exported, trained, tmp_path, monkeypatch
):
    runtime = open_runtime(exported, None, None)
    monkeypatch.setattr(exporting, "_onnx_model", lambda *_: onnx.load(exported))
    monkeypatch.setattr(exporting, "OnnxRuntime", lambda *_: lambda *inputs: spoil(*runtime(*inputs)))
    done = cli("export", trained.model, "--to", "onnx", "--out", "m.onnx")
    assert (done.status, "does not agree" in done.err) == (1, True)
    assert not any((tmp_path / "cwd").iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export MODEL --to onnx --out EXPORT", "nothing is overwritten"),
        ("export MODEL --to onnx --out model", "must end in .onnx"),
        ("export MODEL --to onnx --out m.onnx --int8 --batch 2", "without int8"),
        ("export MODEL --to openvino --out m.xml --imgsz 128", "ONNX file only"),
        ("export MODEL --to onnx --out m.onnx --imgsz 128,96,3", "such as 640,480"),
        ("export MODEL --to onnx --out m.onnx --imgsz 128,9600", "from 64 to 8192"),
        ("export small --to onnx --out m.onnx", "has learned nothing"),
        ("export EXPORT --to openvino --out m.xml", "needs the model file"),
        ("train DATA --model EXPORT", "needs the model file"),
        ("val EXPORT DATA --out report", "needs the model file"),
        ("predict EXPORT DATA --nms 0.3", "nms cannot be set"),
        ("predict EXPORT DATA --device mps", "cannot use device"),
    ],
)
def test_a_mistake_is_explained(cli, exported, trained, shapes, tmp_path, words, message):
    done = cli(
        *({"DATA": shapes, "MODEL": trained.model, "EXPORT": exported}.get(w, w) for w in words.split())
    )
    assert (done.status, message in done.err.splitlines()[-1]) == (1, True)
    assert not any((tmp_path / "cwd").iterdir())


def test_a_damaged_or_foreign_export_is_explained(exported, tmp_path):
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    for path, message in [
        (write(tmp_path / "cut.onnx", exported.read_bytes()[:5000]), "a damaged one"),
        (write(tmp_path / "foreign.onnx", foreign.SerializeToString()), "not written by frcnn"),
        (write(tmp_path / "label.xml", "<annotation/>"), "not an OpenVINO model"),
    ]:
        with pytest.raises(FrcnnError, match=message):
            Detector(path)


def test_a_missing_extra_gets_its_install_command(cli, exported, photo, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[onnx]"' in cli("predict", exported, photo).err
