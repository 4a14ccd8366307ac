import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import QUICK

from frcnn import Detector
from frcnn.cli import main
from frcnn.data.synthetic import write_shapes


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
def trained(shapes, tmp_path_factory):
    """A tiny network trained from scratch, so that no test but the demo's needs a download."""
    out = tmp_path_factory.mktemp("trained") / "run"
    return Detector("small", "cpu").train(shapes, out=out, **{**QUICK, "epochs": 12, "lr": 2e-3})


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
