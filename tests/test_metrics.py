import numpy as np
import pytest
from helpers import coco_json, voc_xml, write, write_image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from frcnn import FrcnnError, score_results

KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100")


def result(image, category, box, score):
    return {"image_id": image, "category_id": category, "bbox": list(box), "score": score}


# Four objects, and five detections from the most confident down: exact, on nothing, IoU 0.72, exact, and a
# duplicate of the first. The fourth object is missed.
OBJECTS = [(0, 0, 50, 50), (100, 0, 50, 50), (200, 0, 50, 50), (300, 0, 50, 50)]
GUESSES = [OBJECTS[0], (0, 100, 50, 50), (100, 0, 50, 36), OBJECTS[2], OBJECTS[0]]


@pytest.mark.parametrize(
    ("iou", "eleven_points", "all_points"), [(0.5, 6.75 / 11, 2.5 / 4), (0.75, 4.5 / 11, 1.5 / 4)]
)
def test_scores_worked_out_by_hand(tmp_path, iou, eleven_points, all_points):
    """Up to IoU 0.72, the best precision is 1 to recall 0.25, and 3/4 to 0.75. Above, it is 1/2 to 0.5."""
    truth = write(tmp_path / "t.json", coco_json({"a.jpg": [(1, *box) for box in OBJECTS]}, {1: "x"}))
    results = [result(0, 1, box, 0.9 - 0.1 * place) for place, box in enumerate(GUESSES)]
    scores = score_results(write(tmp_path / "r.json", results), truth, iou=iou)
    assert (scores.voc07, scores.voc) == pytest.approx((eleven_points, all_points))
    # COCO reads the precision at 101 recalls. Five of its ten IoUs are below 0.72.
    loose = (26 * 1 + 50 * 3 / 4) / 101
    strict = (26 * 1 + 25 * 1 / 2) / 101
    expected = [(loose + strict) / 2, loose, strict, None, (loose + strict) / 2, None, 1 / 4, 5 / 8, 5 / 8]
    assert [scores[key] for key in KEYS] == pytest.approx(expected)


@pytest.mark.parametrize("truth", ["truth.json", "."])
def test_published_coco_answers(cli, real_data, truth):
    folder = real_data / "metrics" / "coco"
    scores = cli("val", folder / "detections.json", folder / truth, "--json").json()
    known = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363, 0.386813, 0.593680, 0.595353]
    assert [scores[key] for key in KEYS] == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize(
    ("iou", "known"),
    [(0.1, (0.333333, 0.337198)), (0.3, (0.268398, 0.245687)), (0.5, (0.030303, 0.022222)), (0.75, (0, 0))],
)
def test_published_voc_answers(cli, real_data, tmp_path, iou, known):
    def rows(path):
        return [[float(word) for word in line.split()[1:]] for line in path.read_text().splitlines() if line]

    results = []
    for path in sorted((real_data / "metrics" / "voc" / "gts").iterdir()):
        write_image(tmp_path / "set" / f"{path.stem}.jpg", (300, 300))
        objects = [("object", x, y, x + w, y + h) for x, y, w, h in rows(path)]
        write(tmp_path / "set" / f"{path.stem}.xml", voc_xml(objects, (300, 300)))
        # These files count pixels inclusively; COCO results do not.
        found = rows(path.parents[1] / "dets" / path.name)
        results += [result(path.stem, "object", (x - 1, y - 1, w + 1, h + 1), s) for s, x, y, w, h in found]
    scores = cli("val", write(tmp_path / "r.json", results), tmp_path / "set", "--iou", iou, "--json").json()
    assert (scores["voc07"], scores["voc"]) == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize("grid", [0.1, 16], ids=["anywhere", "tied IoUs and areas"])
@pytest.mark.parametrize("seed", range(6))
def test_coco_scores_equal_pycocotools_with_crowds_and_ties(seed, grid, tmp_path):
    def snapped(box):
        return np.maximum((box / grid).round() * grid, [-9, -9, grid, grid])

    rng = np.random.default_rng(seed)
    objects = {}
    results = []
    for image in range(15):
        rows = objects[f"{image}.jpg"] = []
        for _ in range(rng.integers(8) if image else 60):
            category = int(rng.choice([1, 4, 9]))
            crowd = int(rng.random() < 0.25)
            box = snapped(np.concatenate([rng.uniform(-5, 200 if image else 30, 2), rng.uniform(8, 160, 2)]))
            rows.append((category, *box.tolist(), {"iscrowd": crowd, "area": box[2] * box[3] * 0.5}))
            for _ in range(rng.integers(4 if image else 12)):
                sides = box[2:] * rng.uniform(0.2 if crowd else 0.7, 1.2, 2)
                guess = np.concatenate([box[:2] + rng.normal(0, 3, 2), sides])
                guess = snapped(guess) if grid > 1 else guess
                results.append(result(image, category, guess.tolist(), round(rng.random(), 1)))
    truth = write(tmp_path / "t.json", {"info": {}, **coco_json(objects, {1: "a", 4: "b", 7: "c", 9: "d"})})
    found = write(tmp_path / "r.json", rng.permutation(results).tolist())

    labels = COCO(str(truth))
    expected = COCOeval(labels, labels.loadRes(str(found)), "bbox")
    expected.evaluate(), expected.accumulate(), expected.summarize()
    scores = score_results(found, truth)
    assert [-1 if scores[key] is None else scores[key] for key in KEYS] == pytest.approx(expected.stats[:9])
    assert [c.AP is None for c in scores.classes] == [False, False, True, False]


@pytest.mark.parametrize(("first", "expected"), [((50, 0, 40, 40), 1), ((55, 5, 10, 10), 0.5), (None, 1)])
def test_a_difficult_object_is_neither_rewarded_nor_punished(tmp_path, first, expected):
    write_image(tmp_path / "set/a.jpg")
    objects = [("x", 1, 1, 20, 20), ("x", 51, 1, 90, 40, "<difficult>1</difficult>")]
    write(tmp_path / "set/a.xml", voc_xml(objects))
    results = [result("a.jpg", 0, (0, 0, 20, 20), 0.5)] + [result("a", "x", first or (), 0.9)] * bool(first)
    scores = score_results(write(tmp_path / "r.json", results), tmp_path / "set")
    assert (scores.AP, scores.voc, scores.voc07) == pytest.approx([expected] * 3)
    assert scores.classes[0].objects == 1


def test_detections_inside_a_crowd_do_not_count_for_voc(tmp_path):
    truth = coco_json({"a.jpg": [(1, 0, 0, 20, 20), (1, 50, 0, 40, 40, {"iscrowd": 1})]}, {1: "x"})
    results = [result(0, 1, (55, 5, 10, 10), 0.9), result(0, 1, (0, 0, 20, 20), 0.5)]
    assert score_results(write(tmp_path / "r.json", results), write(tmp_path / "t.json", truth)).voc == 1


def test_hundreds_of_objects_in_an_image_are_all_scored(tmp_path):
    boxes = [(10 * (i % 30), 10 * (i // 30), 8, 8) for i in range(600)]
    truth = write(tmp_path / "t.json", coco_json({"a.jpg": [(1, *box) for box in boxes]}, {1: "x"}))
    scores = score_results(write(tmp_path / "r.json", [result(0, 1, box, 0.9) for box in boxes]), truth)
    assert (scores.AP, scores.voc, scores.AR100, scores.APl) == pytest.approx((1, 1, 1 / 6, None))


def test_no_detections_score_zero(tmp_path):
    truth = write(tmp_path / "t.json", coco_json({"a.jpg": [(1, 0, 0, 20, 20)]}, {1: "x"}))
    scores = score_results(write(tmp_path / "r.json", []), truth)
    assert (scores.AP, scores.AR100, scores.voc07, scores.voc) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([result(5, 1, (0, 0, 1, 1), 1)], "entry 1: image_id 5"),
        ([result(0, 2, (0, 0, 1, 1), 1)], "entry 1: category_id 2"),
        ([result(0, 1, (0, 0, 1), 1)], "four numbers"),
        ([{"image_id": 0, "category_id": 1, "bbox": [0, 0, 1, 1]}], "no 'score'"),
        ({"images": []}, "not a COCO results file"),
    ],
)
def test_results_that_do_not_fit_are_explained(tmp_path, results, message):
    truth = write(tmp_path / "t.json", coco_json({"a.jpg": [(1, 0, 0, 20, 20)]}, {1: "x"}))
    with pytest.raises(FrcnnError, match=f"r.json.*{message}"):
        score_results(write(tmp_path / "r.json", results), truth)
