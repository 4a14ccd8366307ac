import json
import socket

import pytest
import torch
from helpers import FIXTURES, tiny_model, write
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from frcnn import Detector, FrcnnError
from frcnn.weights.header import FORMAT_VERSION
from frcnn.weights.model_file import load_model, save_model


@pytest.fixture
def saved(tmp_path):
    save_model(tiny_model(classes=["猫", 'a "b"', "no"]), tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def test_a_model_comes_back_whole_without_a_network(saved, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    model = load_model(saved)
    expected = tiny_model(classes=["猫", 'a "b"', "no"])
    assert model.spec == expected.spec
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_released_version_gives_its_detections(version):
    found = Detector(FIXTURES / f"format-{version}.safetensors", "cpu", precision="float32").predict(
        FIXTURES / "shapes.png", conf=0.2
    )
    expected = json.loads((FIXTURES / f"format-{version}.json").read_text())["detections"]
    assert found.names == [entry["label"] for entry in expected] != []
    for box, score, entry in zip(found.boxes, found.scores, expected, strict=True):
        assert box == pytest.approx(entry["box"], abs=0.05)
        assert score == pytest.approx(entry["score"], abs=1e-3)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"format": "pt"}, "not written by frcnn"),
        ({"format_version": "99"}, "upgrade"),
        ({"spec": "{"}, "damaged"),
    ],
)
def test_a_foreign_or_newer_file_is_explained(saved, metadata, message):
    with safe_open(saved, "pt") as file:
        save_file(load_file(saved), saved.with_name("other"), file.metadata() | metadata)
    with pytest.raises(FrcnnError, match=message):
        load_model(saved.with_name("other"))


def test_a_truncated_file_and_a_pickle_are_refused(saved, tmp_path):
    torch.save({"a": 1}, tmp_path / "m.pt")
    for path in (write(saved, saved.read_bytes()[:-100]), tmp_path / "m.pt"):
        with pytest.raises(FrcnnError, match="not a safetensors model file, or a damaged one"):
            load_model(path)
