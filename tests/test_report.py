"""The report as files, and as a page in Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import rows_of, sample
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_diagnosis import BOX, CLASSES, FAR, evaluate, result

from frcnn import Detector
from frcnn.datasets.dataset import Dataset
from frcnn.metrics.scores import score
from frcnn.report import cases, tables
from frcnn.report.advice import advise
from frcnn.report.report_data import ReportData, RunRecord
from frcnn.weights.model_file import load_model, save_model
from frcnn.weights.presets import PRESETS

pytestmark = pytest.mark.report

NAMES = ['<img src=x onerror="alert(1)">', "=1+1", "红细胞 $x^$", "</script>{{ 7*7 }}"]
FILE = "@<b>&amp;猫.jpg"


def test_a_run_ends_with_its_report_its_curves_and_its_events(trained):
    assert trained.report == trained.folder / "report.html"
    assert "Detector(&#39;tiny&#39;, device=&#39;cpu&#39;).train(" in trained.report.read_text()
    assert Image.open(trained.folder / "curves.png").width > 800
    rows = rows_of(trained.folder / "metrics.csv")
    events = EventAccumulator(str(trained.folder)).Reload()
    for tag, column in (("loss/head_box", "head_box"), ("loss/validation", "val_loss"), ("val/AP", "AP")):
        expected = [float(row[column]) for row in rows if row[column]]
        assert len(expected) > 2
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(expected, rel=1e-4)


def test_predict_defaults_to_the_confidence_of_the_best_f1(trained, shapes, tmp_path):
    detector = Detector(trained.model, "cpu")
    everything = detector.predict(shapes / "val/images", conf=0.01)
    kept = [(found.scores >= detector.confidence).sum() for found in everything]
    assert [len(found) for found in detector.predict(shapes / "val/images")] == kept

    def f1(confidence):
        model = load_model(trained.model)
        save_model(model, tmp_path / "m.safetensors", replace(model.spec, confidence=confidence))
        Detector(tmp_path / "m.safetensors", "cpu").val(shapes, out=tmp_path / str(confidence))
        rows = rows_of(tmp_path / str(confidence) / "classes.csv")
        found, objects, detections = (
            sum(int(row[k]) for row in rows) for k in ("found", "objects", "detections")
        )
        return 2 * found / (objects + detections)

    assert f1(detector.confidence) > max(f1(detector.confidence / 3), f1(0.95))


def test_val_writes_a_report_and_overwrites_nothing(trained, shapes, cli, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "my run")
    done = cli("val", folder, shapes, "--split", "test", "--out", folder, "--json")
    assert done.json() == cli("val", folder, shapes, "--split", "test", "--json").json()
    assert (folder / "report.html").read_bytes() == trained.report.read_bytes()
    page = (folder / "report-2.html").read_text()
    assert f"frcnn val &#39;{folder}&#39; {shapes} --split test" in page
    assert 'id="learning"' in page
    assert "does not say where its objects were lost" in cli("val", "r.json", shapes, "--out", "x").err


def test_a_rewritten_metrics_file_costs_only_the_curves(trained, shapes, cli, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    (folder / "metrics.csv").write_text((folder / "metrics.csv").read_text().replace(",", ";"))
    done = cli("val", folder, shapes, "--out", tmp_path / "out")
    assert (done.status, "metrics.csv: an entry has no 'epoch'" in done.err) == (0, True)
    assert 'id="learning"' not in (tmp_path / "out/report.html").read_text()


def report_of(samples, results, history=None, taught=(), **spec):
    evaluation = evaluate(samples, CLASSES, results)
    spec = replace(PRESETS["small"].spec, classes=CLASSES, image_size=500, **spec)
    run = RunRecord(
        {"trained_on": {"boxes": taught}}, history or {"AP": np.zeros(1), "epoch": np.ones(1)}, None
    )
    scores = score(samples, evaluation.found, CLASSES, "val")
    return ReportData(evaluation, scores, Dataset("", "", CLASSES, {}), spec, {}, run)


def advice_on(samples, results, **more):
    report = report_of(samples, results, **more)
    return " ".join(advise(report, tables.count(report), cases.label_mistakes(report)))


GOOD = [sample([BOX])] * 100, [result([(BOX, 0, 0.95)])] * 100


def test_there_is_no_advice_without_figures_for_it():
    assert advice_on(*GOOD, history={"AP": np.array([0.5, 0.8, 0.8]), "epoch": np.arange(1, 4)}) == ""


@pytest.mark.parametrize(
    ("objects", "found", "more", "expected"),
    [
        (
            sample([[0, 0, 9, 9]]),
            result([]),
            {},
            "Of the 12 objects that the network sees at under 20 px, 100%",
        ),
        (sample([[0, 0, 9, 9]]), result([]), {"tile": 800}, "a smaller --tile"),
        (sample([BOX], labels=[1]), result([(BOX, 0, 0.6)]), {}, "12 of the 12 “b” objects were called “a”"),
        (
            sample([BOX], labels=[1]),
            result([]),
            {"taught": [900, 4, 0]},
            "“b” (AP 0.00 from 4 training boxes)",
        ),
        (sample([BOX]), result([(BOX, 0, 0.3)]), {}, "12 of the 12 missed objects had a good box"),
        (sample([BOX]), result([], [(BOX, 0, 0.8)]), {}, "NMS removed a good, confident box for 12"),
        (sample([]), result([(FAR, 0, 0.99)]), {}, "yet 12 of them have no label"),
    ],
)
def test_advice_quotes_its_figures(objects, found, more, expected):
    assert expected in advice_on(GOOD[0] + [objects] * 12, GOOD[1] + [found] * 12, **more)


@pytest.mark.parametrize(
    ("aps", "expected"), [([0.2, 0.3, 0.4], "still rising"), ([0.2, 0.5, 0.4], "peaked at 0.500")]
)
def test_advice_on_the_length_of_the_run(aps, expected):
    assert expected in advice_on(*GOOD, history={"AP": np.array(aps), "epoch": np.arange(1, 4)})


def test_removed_and_swapped_labels_lead_the_mistakes():
    found = [result([(BOX, 0, 0.9), (FAR, 1, 0.6)]), result([(BOX, 0, 0.95)]), result([(BOX, 2, 0.8)])]
    samples = [
        sample([BOX], image="d/x/a.jpg"),
        sample([], image="d/x/b.jpg"),
        sample([BOX], image="d/y/c.jpg"),
    ]
    report = report_of(samples, found)
    _, *rows = cases.mistake_rows(report, cases.label_mistakes(report))
    assert [row[:3] for row in rows] == [["y/c.jpg", "a", "c"], ["x/b.jpg", "", "a"], ["x/a.jpg", "", "b"]]


@pytest.fixture(scope="module")
def awkward(trained, shapes, tmp_path_factory):
    """A report on classes and a file with awkward names. That file has lost its labels."""
    folder = tmp_path_factory.mktemp("awkward")
    data = shutil.copytree(shapes / "val", folder / "set")
    (data / "classes.txt").write_text("\n".join(NAMES))
    (data / "labels/val-000.txt").unlink()
    (data / "images/val-000.jpg").rename(data / "images" / FILE)
    model = load_model(trained.model)
    save_model(model, folder / "m.safetensors", replace(model.spec, classes=NAMES, confidence=0.2))
    Detector(folder / "m.safetensors", "cpu").val(data, out=folder / "out")
    return folder / "out"


def test_names_stay_text_in_the_tables(awkward):
    assert [row["class"] for row in rows_of(awkward / "classes.csv")] == [NAMES[0], "'=1+1", *NAMES[2:]]
    assert f"'{FILE}" in [row["file"] for row in rows_of(awkward / "label-mistakes.csv")]


@pytest.fixture
def page(browser):
    """Fails its test on a console message, a dialog or a request for anything but the page."""
    page = browser.new_page(offline=True)
    events = []
    requests = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert events == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_filter_shows_one_class_and_names_stay_text(page, awkward):
    page.goto((awkward / "report.html").as_uri())
    assert page.locator("#filter option").all_inner_texts() == ["All", *NAMES]
    assert page.locator("#gallery-mistakes figcaption", has_text=FILE).count() > 0

    def shown(selector):
        return page.locator(f"{selector}:visible").evaluate_all(
            "all => all.map(item => item.dataset.classes)"
        )

    unfiltered = shown("figure")
    assert len(set(unfiltered)) > 3
    for label, name in enumerate(NAMES):
        page.select_option("#filter", label=name)
        assert shown("figure") != []
        assert all(str(label) in classes.split() for classes in shown("figure"))
        assert shown("#class-scores tr[data-classes]") == [str(label)]
        assert page.locator("svg .faded").count() == 2 * (len(NAMES) - 1)
    page.select_option("#filter", label="All")
    assert shown("figure") == unfiltered


def test_the_page_fits_a_phone_and_its_counts_add_up(page, trained):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(trained.report.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator(".chart svg").count() == 7
    assert page.locator("img.batch").evaluate("image => image.naturalWidth") > 0
    cells = page.locator("#error-counts td").all_inner_texts()
    table = np.array(cells, int).reshape(-1, 11)
    by_class = table[:4]
    total = table[4]
    by_size = table[5:]
    assert np.array_equal([by_class.sum(0), by_size.sum(0)], [total, total])
    assert np.array_equal(table[:, 0], table[:, 1:7].sum(1))
    assert total[0] == sum(own.objects for own in trained.scores.classes)
