import json
import os
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import QUICK

from frcnn import Detector
from frcnn.cli import main
from frcnn.data.synthetic import write_shapes
from frcnn.extras import silence_telemetry

silence_telemetry()  # tests import the runtimes themselves
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, {"train": 96, "val": 12, "test": 12}, size=(160, 128))
    return folder


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """Six steps an epoch."""
    write_shapes(folder := tmp_path_factory.mktemp("few") / "set", {"train": 24, "val": 6}, (160, 128))
    return folder


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A tiny network trained from scratch, so that no test but the demo's needs a download."""
    out = tmp_path_factory.mktemp("trained") / "run"
    return Detector("small", "cpu").train(shapes, out=out, **{**QUICK, "epochs": 12, "lr": 2e-3})


@pytest.fixture(scope="session")
def exported(trained, shapes, tmp_path_factory):
    """That model as an ONNX file."""
    out = tmp_path_factory.mktemp("exported") / "model.onnx"
    return Detector(trained.model, "cpu").export(to="onnx", out=out, samples=shapes / "val/images")


@pytest.fixture(scope="session")
def tensorflow():
    if not (find_spec("tensorflow") and find_spec("tf_keras")) and not os.environ.get(
        "FRCNN_REQUIRE_TENSORFLOW"
    ):
        pytest.skip('needs TensorFlow: pip install -e ".[tensorflow-test]"')


@pytest.fixture
def browser():
    if not shutil.which("chromium") and not os.environ.get("FRCNN_REQUIRE_CHROMIUM"):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    flags = [
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium has no sandbox for root
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=not is_root
        )


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty working folder."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))

    return run
