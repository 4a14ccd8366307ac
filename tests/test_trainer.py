"""The user's callbacks, and what a run stores."""

import json
import shutil

import pytest
from helpers import FIXTURES, QUICK, examples_in, rows_of
from safetensors import safe_open

from frcnn import Detector, FrcnnError
from frcnn.training.checkpoint import CHECKPOINT_VERSION, read_checkpoint, read_setup
from frcnn.utils.stored import to_stored


def train(data, out, *callbacks, epochs=4):
    return Detector("tiny", "cpu").train(data, out=out, callbacks=callbacks, **{**QUICK, "epochs": epochs})


def test_a_callback_gets_each_row_of_the_metrics_file_once_it_is_written(few, tmp_path):
    given = []
    written = []

    def note(row):
        given.append(dict(row))
        written.append(rows_of(tmp_path / "metrics.csv")[-1])
        row.clear()  # it is the callback's own
        return "anything but True"

    assert train(few, tmp_path, note, epochs=3).epochs == 3
    assert written == rows_of(tmp_path / "metrics.csv")
    assert [row["AP"] is None for row in given] == [False, True, False]
    for row, cells in zip(given, written, strict=True):
        assert list(row) == list(cells)
        filled = {key: value for key, value in row.items() if value is not None}
        assert filled == pytest.approx({key: float(cell) for key, cell in cells.items() if cell}, rel=1e-5)


@pytest.mark.report
def test_a_callback_stops_the_run_which_then_ends_like_any_other(few, tmp_path):
    epochs = []
    run = train(few, tmp_path, lambda row: row["epoch"] == 2, lambda row: epochs.append(row["epoch"]))
    rows = rows_of(tmp_path / "metrics.csv")
    assert (run.epochs, epochs, len(rows)) == (2, [1, 2], 2)
    assert float(rows[1]["AP"]) == pytest.approx(run.scores.AP, abs=1e-6)
    assert Detector(run.model, "cpu").val(few) == run.scores
    assert 'id="learning"' in run.report.read_text()
    assert Detector().train(resume=tmp_path) == run


def test_a_callbacks_error_reaches_the_caller_and_loses_nothing(few, tmp_path):
    def offline(row):
        if row["epoch"] == 2:
            raise ConnectionError("no tracking server")

    with pytest.raises(ConnectionError, match="no tracking server"):
        train(few, tmp_path, offline, epochs=3)
    assert read_checkpoint(tmp_path).state.step == 12
    epochs = []
    Detector().train(resume=tmp_path, callbacks=[lambda row: epochs.append(row["epoch"])])
    assert epochs == [3]


@pytest.mark.parametrize("callbacks", [print, ["print"]])
def test_callbacks_must_be_a_list_of_functions(few, callbacks):
    with pytest.raises(FrcnnError, match="a list of functions"):
        Detector("tiny", "cpu").train(few, callbacks=callbacks)


def test_the_docs_log_a_run_to_mlflow(few, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "tracked").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(few, "my-data")
    real = Detector.train
    monkeypatch.setattr(
        Detector,
        "train",
        lambda _, data, **given: real(Detector("tiny", "cpu"), data, **given | QUICK | {"epochs": 3}),
    )
    names = {}
    exec(next(code for code in examples_in("python.md") if "mlflow" in code), names)

    client = names["mlflow"].MlflowClient()
    logged = names["mlflow"].last_active_run().info.run_id
    rows = rows_of(names["run"].folder / "metrics.csv")
    for key in ("loss", "AP"):
        history = sorted((metric.step, metric.value) for metric in client.get_metric_history(logged, key))
        expected = [(int(row["epoch"]), pytest.approx(float(row[key]), rel=1e-4)) for row in rows if row[key]]
        assert history == expected != []


def test_a_checkpoint_is_written_again_with_the_keys_of_its_format(tmp_path):
    shutil.copy(
        FIXTURES / f"checkpoint-{CHECKPOINT_VERSION}.safetensors", tmp_path / "checkpoint.safetensors"
    )
    with safe_open(tmp_path / "checkpoint.safetensors", "pt") as file:
        stored = file.metadata()
    for key, read in (("setup", read_setup(tmp_path)), ("progress", read_checkpoint(tmp_path).state)):
        assert json.loads(json.dumps(to_stored(read), default=str)) == json.loads(stored[key])
