"""What a Python user expects of the objects: help, suggestions, the module, pickling and notebooks."""

import gc
import inspect
import pickle
import pydoc
import weakref
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image

import frcnn
from frcnn import Detector, FrcnnError, config


@pytest.fixture
def photo(shapes):
    return shapes / "test/images/test-000.jpg"


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (Detector.train, config.TrainOptions),
        (Detector.val, config.ValOptions),
        (Detector.predict, config.PredictOptions),
        (Detector.stream, config.PredictOptions),
        (Detector.export, config.ExportOptions),
        (Detector.serve, config.ServeOptions),
        (frcnn.anchors, config.AnchorOptions),
        (frcnn.import_model, config.ImportOptions),
        (frcnn.score_results, config.ScoreOptions),
    ],
)
def test_help_lists_every_keyword_with_its_type_and_meaning(function, options):
    parameters = inspect.signature(function).parameters
    text = " ".join(pydoc.plain(pydoc.render_doc(function)).split())
    assert "options" not in parameters
    for name, (hint, option) in config.declared(options).items():
        assert (parameters[name].annotation, parameters[name].default) == (hint, option.default)
        assert f"{name}: {option.help}" in text


@pytest.mark.parametrize(
    ("method", "wrong", "right"),
    [
        ("predict", "confidence", "conf"),
        ("predict", "iou", "nms"),
        ("train", "batch_size", "batch"),
        ("train", "lr0", "lr"),
        ("train", "epoch", "epochs"),
    ],
)
def test_an_unknown_keyword_suggests_the_right_one(trained, method, wrong, right):
    with pytest.raises(FrcnnError, match=f"no option '{wrong}' \\(did you mean '{right}'\\?\\)"):
        getattr(Detector(trained.model, "cpu"), method)("x", **{wrong: 1})


def test_the_model_is_the_module_that_predicts(trained, exported, photo):
    detector = Detector(trained.model, "cpu")
    model = detector.model
    assert isinstance(model, torch.nn.Module)
    assert len(detector.predict(photo)) > 0
    with torch.no_grad():
        model.head.classify.bias[-1] += 100  # the background's
    assert len(detector.predict(photo)) == 0
    detector.model.head.classify.bias.data[-1] -= 100
    assert len(detector.predict(photo)) > 0
    for other, message in (
        (Detector("small"), "learned nothing"),
        (Detector(exported), "needs the model file"),
    ):
        with pytest.raises(FrcnnError, match=message):
            _ = other.model


def test_a_detector_is_pickled_with_its_weights_also_after_use(trained, photo, tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(trained.model.read_bytes())
    detector = Detector(path, "cpu")
    expected = detector.predict(Image.open(photo))
    pickled = pickle.dumps((detector, expected))
    path.unlink()
    copy, found = pickle.loads(pickled)
    assert copy.predict(Image.open(photo)).to_dict() == found.to_dict() == expected.to_dict()


def test_an_export_and_a_preset_are_pickled_too(exported, photo, monkeypatch):
    monkeypatch.chdir(exported.parent)
    detector = Detector(exported.name)
    pickled = pickle.dumps((detector, Detector("base", "cpu")))
    monkeypatch.chdir(photo.parent)
    copy, preset = pickle.loads(pickled)
    assert copy.predict(photo).to_dict() == detector.predict(photo).to_dict()
    with pytest.raises(FrcnnError, match="base is a preset"):
        preset.predict(photo)


@pytest.mark.parametrize("read", [str, Image.open, lambda path: np.asarray(Image.open(path))])
def test_a_notebook_shows_the_image_with_its_boxes(trained, photo, read):
    detector = Detector(trained.model, "cpu")
    found = detector.predict(read(photo))
    shown = np.asarray(Image.open(BytesIO(found._repr_jpeg_())), float)
    drawn, plain = (np.asarray(image, float) for image in (found.draw(photo), Image.open(photo)))
    assert abs(shown - drawn).mean() < abs(shown - plain).mean() / 2


def test_results_keep_no_image_alive_and_still_show(trained):
    detector = Detector(trained.model, "cpu")
    image = np.zeros((1500, 3000, 3), np.uint8)
    alive = weakref.ref(image)
    found = detector.predict(image, conf=0)
    del image
    detector.predict(np.zeros((9, 9, 3), np.uint8))
    gc.collect()
    assert alive() is None
    assert Image.open(BytesIO(found._repr_jpeg_())).size == (1024, 512)
