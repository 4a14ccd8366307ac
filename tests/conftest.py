import json
import os
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, and so do the processes that it starts
    os.environ["OMP_NUM_THREADS"] = "1"

import pytest
import torch
from filelock import FileLock
from helpers import QUICK, without_report

from frcnn import Detector
from frcnn.cli import main
from frcnn.datasets.synthetic import write_shapes
from frcnn.training.run_folder import finished_run
from frcnn.utils.extras import silence_telemetry

silence_telemetry()  # tests import the runtimes themselves
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True)
def no_report_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("report"):
        without_report(monkeypatch)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """`shared(name, make)` gives a path that `make(path)` has filled, once for all workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get(name, make):
        folder = root / f"shared-{name}"
        with FileLock(root / f"{name}.lock"):
            if not folder.exists():
                folder.mkdir()
                make(folder / name)
        return folder / name

    return get


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def shapes(shared):
    return shared("shapes", lambda path: write_shapes(path, {"train": 96, "val": 12, "test": 12}, (160, 128)))


@pytest.fixture(scope="session")
def few(shared):
    """Six steps an epoch."""
    return shared("set", lambda path: write_shapes(path, {"train": 24, "val": 6}, (160, 128)))


@pytest.fixture(scope="session")
def trained(shared, shapes):
    """The run of a tiny network trained from scratch, so that no test but the demo's needs a download."""

    def train(path):
        Detector("tiny", "cpu").train(shapes, out=path, **{**QUICK, "epochs": 12, "lr": 4e-3})

    return finished_run(shared("run", train))


@pytest.fixture(scope="session")
def exported(shared, trained, shapes):
    """That model as an ONNX file."""

    def export(path):
        Detector(trained.model, "cpu").export(to="onnx", out=path, samples=shapes / "val/images")

    return shared("model.onnx", export)


@pytest.fixture(scope="session")
def tensorflow():
    installed = find_spec("tensorflow") and find_spec("tf_keras")
    if not installed and not os.environ.get("FRCNN_REQUIRE_TENSORFLOW"):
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


@pytest.fixture(scope="session")
def photo(shapes):
    return shapes / "test/images/test-007.jpg"
