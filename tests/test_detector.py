import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import coco_json, write, write_image
from PIL import Image

from frcnn import Detections, Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.utils.boxes import touching
from frcnn.weights.model_file import load_model, save_model


@pytest.fixture(scope="module")
def detector(trained):
    return Detector(trained.model, "cpu")


@pytest.fixture
def picture(shapes):
    return shapes / "test/images/test-000.jpg"


def test_paths_pil_images_and_arrays_give_the_same(detector, picture):
    image = Image.open(picture)
    found = [
        detector.predict(source, conf=0.05) for source in (picture, str(picture), image, np.asarray(image))
    ]
    assert len(found[0]) > 0
    assert all(np.array_equal(other.boxes, found[0].boxes) for other in found)
    assert [other.image for other in found] == [str(picture), str(picture), None, None]


def test_one_image_gives_one_result_and_several_give_a_list(detector, picture):
    assert isinstance(detector.predict(picture), Detections)
    assert [len(detector.predict(source)) for source in (picture.parent, [picture], [])] == [12, 1, 0]
    assert len(detector.predict(np.zeros((3, 40, 50, 3), np.uint8))) == 3


def test_boxes_are_in_the_pixels_of_the_original(detector):
    small, large = detector.predict([Image.new("RGB", (128 * k, 70 * k), "teal") for k in (1, 10)], conf=0)
    assert (large.width, large.height) == (1280, 700)
    assert len(large) > 50
    np.testing.assert_allclose(large.boxes, 10 * small.boxes, atol=0.01)
    assert (small.boxes <= [128, 70, 128, 70]).all()


def test_an_image_scores_the_same_whatever_shares_its_batch(detector, picture, monkeypatch):
    alone = detector.predict(picture, conf=0.1)
    monkeypatch.setattr(detector._predictor.network, "batch_size", 8)
    others = [Image.new("RGB", size, "white") for size in ((50, 300), (160, 128), (1, 1), (900, 2))]
    together = detector.predict([*others[:2], picture, *others[2:]], conf=0.1)
    assert [found.width for found in together] == [50, 160, 160, 1, 900]
    np.testing.assert_allclose(together[2].scores, alone.scores, atol=0.01)
    np.testing.assert_allclose(together[2].boxes, alone.boxes, atol=0.5)


def test_confidence_only_filters(detector, picture):
    everything = detector.predict(picture, conf=0.01)
    conf = float(everything.scores[2])
    assert detector.predict(picture, conf=conf).to_dict() == everything[everything.scores >= conf].to_dict()
    assert everything[0].names == everything.names[:1]
    assert len(detector.predict(picture, conf=1)) == 0


def test_drawing_leaves_the_original_alone(detector, picture):
    image = Image.open(picture)
    before = np.array(image)
    assert not np.array_equal(detector.predict(image, conf=0.05).draw(image), before)
    assert np.array_equal(image, before)


def test_val_matches_classes_by_name(detector, shapes, tmp_path):
    dataset = load_dataset(shapes)
    boxes = {
        sample.image: [
            (9 - label, x1, y1, x2 - x1, y2 - y1)
            for label, (x1, y1, x2, y2) in zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True)
        ]
        for sample in dataset.splits["test"]
    }
    (tmp_path / "images").symlink_to(shapes / "test/images")
    write(
        tmp_path / "labels.json",
        coco_json(boxes, {9 - i: n for i, n in enumerate(dataset.classes)}, (160, 128)),
    )
    assert pytest.approx(detector.val(shapes, split="test").AP) == detector.val(tmp_path).AP


def test_mistakes_raise_one_error_type(detector, shapes, tmp_path):
    write(write_image(tmp_path / "a.jpg").with_suffix(".txt"), "0 0.5 0.5 0.5 0.5")
    for call, message in [
        (lambda: Detector("small").predict(tmp_path), "preset and has learned nothing"),
        (lambda: detector.train(shapes, epoch=3), "did you mean 'epochs'"),
        (lambda: detector.train(shapes, epochs=2.5), "whole number"),
        (lambda: detector.predict(np.zeros((3, 50, 50))), r"\[height, width, 3\]"),
        (lambda: detector.predict(None), "an image is a path"),
        (lambda: detector.predict(tmp_path / "b.jpg"), "b.jpg"),
        (lambda: detector.val(tmp_path), "none of its classes"),
    ]:
        with pytest.raises(FrcnnError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compiled_models_each_keep_their_own_weights(trained, shapes, tmp_path, capsys):
    """Compiling freezes the weights into the code, which torch caches by the shape of the network."""
    other = load_model(trained.model)
    other.head.refine.bias.data += 1
    save_model(other, tmp_path / "other.safetensors")
    image = shapes / "val/images/val-000.jpg"
    for path in (trained.model, tmp_path / "other.safetensors"):
        detector = Detector(path, "cpu", precision="float32")
        eager, compiled = (detector.predict(image, conf=0.2, compile=on) for on in (False, True))
        assert len(eager) > 0
        np.testing.assert_allclose(compiled.boxes, eager.boxes, atol=0.01)
    assert "eagerly" not in capsys.readouterr().err


def test_tensors_are_taken_as_torchvision_has_them_and_so_are_bytes(detector, picture):
    expected = detector.predict(picture).to_dict()["detections"]
    planes = torch.from_numpy(np.array(Image.open(picture))).permute(2, 0, 1)
    content = picture.read_bytes()
    for source in (planes, planes / 255, (planes / 255).requires_grad_(), content, bytearray(content)):
        assert detector.predict(source).to_dict()["detections"] == expected != []
    for several in (planes[None], [planes]):
        assert [found.to_dict()["detections"] for found in detector.predict(several)] == [expected]
    assert [found.width for found in detector.predict(torch.rand(3, 1, 40, 50).bfloat16())] == [50] * 3


def test_comparing_names_with_a_name_gives_a_mask(detector, picture):
    found = detector.predict(picture, conf=0.02)
    name = found.names[0]
    assert found[found.names == name].names == [name] * found.names.count(name) != found.names
    assert found[found.names != name].names == [other for other in found.names if other != name]
    assert len(found[:0][found[:0].names == name]) == 0
    with pytest.raises(FrcnnError, match="a mask that has a value for each"):
        found[found.classes == name]


def refilled(paths):
    buffer = np.empty((128, 160, 3), np.uint8)
    for path in paths:
        buffer[:] = Image.open(path)
        yield buffer


def closed_images(paths):
    for path in paths:
        with closing(Image.open(path)) as image:
            yield image


def closed_files(paths):
    for path in paths:
        with path.open("rb") as file:
            yield file


@pytest.mark.parametrize("generate", [refilled, closed_images, closed_files])
def test_a_generator_may_reuse_or_close_what_it_has_yielded(detector, picture, generate):
    paths = sorted(picture.parent.iterdir())
    found, expected = (
        [own.to_dict()["detections"] for own in detector.stream(source)]
        for source in (generate(paths), paths)
    )
    assert found == expected


@pytest.mark.parametrize("nms", [0.3, 0.5, 0.7])
def test_no_two_results_of_a_class_overlap_above_the_threshold(detector, exported, picture, nms):
    results = detector.predict(picture.parent, conf=0.01, nms=nms)
    if nms == 0.5:
        results += Detector(exported).predict(picture.parent, conf=0.01)
    overlaps = []
    for found in results:
        pairs = touching(found.boxes, found.boxes)
        rivals = (pairs.first != pairs.second) & (found.labels[pairs.first] == found.labels[pairs.second])
        overlaps += pairs.iou[rivals].tolist()
    assert 0 < max(overlaps) <= nms + 1e-4
