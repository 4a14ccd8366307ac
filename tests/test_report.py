"""The report as files, and as a page in Chromium."""

import shlex
import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from helpers import rows_of, sample
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_diagnosis import BOX, CLASSES, FAR, LOOSE, evaluate, result

from frcnn import Detector
from frcnn.cli import _parse
from frcnn.datasets.dataset import Dataset
from frcnn.metrics.scores import score
from frcnn.report import cases, summary, tables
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


def test_predict_defaults_to_the_thresholds_of_the_best_f1(trained, shapes):
    detector = Detector(trained.model, "cpu")
    thresholds = np.float32(list(detector.thresholds.values()))
    kept = [len(found.above(thresholds)) for found in detector.predict(shapes / "val/images", conf=0.01)]
    assert [len(found) for found in detector.predict(shapes / "val/images")] == kept

    def f1(conf):
        scores = detector.val(shapes, conf=conf)
        return scores.recall and 2 / (1 / scores.precision + 1 / scores.recall)

    assert f1(None) > max(f1(detector.confidence / 3), f1(0.95))


def test_val_writes_a_report_and_overwrites_nothing(trained, shapes, cli, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "my run")
    done = cli("val", folder, shapes, "--split", "test", "--out", folder, "--json")
    assert done.json() == cli("val", folder, shapes, "--split", "test", "--json").json()
    assert (folder / "report.html").read_bytes() == trained.report.read_bytes()
    page = (folder / "report-2.html").read_text()
    assert "frcnn val &#39;../my run&#39; ../../" in page
    assert f" {tmp_path.parent}" not in page.replace(";", " ")
    assert f"<title>my run on shapes, {date.today()}" in page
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
    return ReportData(evaluation, scores, Dataset("data", "", CLASSES, {}), spec, {}, run)


def advice_on(samples, results, **more):
    report = report_of(samples, results, **more)
    return " ".join(advise(report, tables.count(report)))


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


@pytest.mark.parametrize(
    ("more", "history", "opening", "command"),
    [
        (
            [],
            None,
            "The model finds 100 of 100 objects, and 100 of 100 boxes that it draws are right.",
            "predict",
        ),
        ([(sample([BOX], labels=[1]), result([(BOX, 1, 0.2)]))] * 9, None, "finds nothing of “b”.", "label"),
        (
            [(sample([BOX], labels=[1]), result([(box, 1, 0.8)])) for box in [BOX, LOOSE, LOOSE]] * 9,
            None,
            "“b” is the weakest class, because",
            "label",
        ),
        ([(sample([BOX]), result([(FAR, 0, 0.99), (BOX, 0, 0.1)]))] * 900, [0.5], "only 0.5 of the", "train"),
        ([(sample([BOX]), result([(FAR, 0, 0.99)]))] * 900, [60.0], "This model does not work yet.", "check"),
    ],
)
def test_the_opening_says_how_good_the_model_is_and_what_to_do(more, history, opening, command):
    samples, results = zip(*zip(*GOOD, strict=True), *more, strict=True)
    report = report_of(list(samples), results, {"AP": np.zeros(1), "epoch": np.array(history or [30.0])})
    counts = tables.count(report)
    assert opening in summary.opening(report, counts)
    assert _parse(shlex.split(summary.next_step(report, counts).command)[1:]).command == command
    assert not (report.is_failing and advise(report, counts))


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
    save_model(
        model,
        folder / "m.safetensors",
        replace(model.spec, classes=NAMES, confidence=0.2, class_confidences={}),
    )
    Detector(folder / "m.safetensors", "cpu").val(data, out=folder / "out")
    return folder / "out"


def test_names_stay_text_in_the_tables(awkward):
    assert [row["class"] for row in rows_of(awkward / "classes.csv")] == [NAMES[0], "'=1+1", *NAMES[2:]]
    assert f"images/{FILE}" in [row["file"] for row in rows_of(awkward / "label-mistakes.csv")]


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
    assert all(
        link.bounding_box()["x"] + link.bounding_box()["width"] < 375 for link in page.locator("nav a").all()
    )
    assert page.locator(".chart svg").count() == 7
    assert page.locator("img.batch").evaluate("image => image.naturalWidth") > 0
    cells = page.locator("#error-counts td").all_inner_texts()
    table = np.array(cells, int).reshape(-1, 12)
    by_class = table[:4]
    total = table[4]
    by_size = table[5:]
    assert np.array_equal([by_class.sum(0), by_size.sum(0)], [total, total])
    assert np.array_equal(table[:, 0], table[:, 1:8].sum(1))
    assert total[0] == sum(own.objects for own in trained.scores.classes)


def test_every_count_follows_the_menu(page, awkward):
    page.goto((awkward / "report.html").as_uri())
    for row, name in zip(rows_of(awkward / "classes.csv"), NAMES, strict=True):
        page.select_option("#filter", label=name)
        errors = [row[column] for column in row if column.startswith(("missed_", "false_"))]
        assert page.locator(".bars b:visible").all_inner_texts() == errors
        assert page.locator("h3 small:visible").all_inner_texts()[:6] == errors[:6]
        assert f"{row['found']} of {row['objects']}" in page.locator(".cards:visible").inner_text()
        assert f"“{name}”" in page.locator(".opening:visible").inner_text()
        notes = page.locator("#gallery-worst figure:visible b").all_inner_texts()
        assert sum(int(note.split()[2]) for note in notes) <= int(row["detections"]) - int(row["found"])
        assert page.locator(".showing").nth(1).inner_text().startswith(f"Showing {len(notes)} of ")


@pytest.mark.parametrize("label", [None, 2])
def test_the_slider_gives_what_val_gives_with_its_command(page, awkward, cli, label):
    page.goto((awkward / "report.html").as_uri())
    page.select_option("#filter", "" if label is None else str(label))
    for threshold in ("0.05", "0.315"):
        page.fill("#slider", threshold)
        conf = shlex.split(page.inner_text("#conf-command"))[-1]
        scores = cli(
            "val", awkward.parent / "m.safetensors", awkward.parent / "set", "--conf", conf, "--json"
        ).json()
        own = scores if label is None else scores["classes"][label]
        for figure in ("recall", "precision"):
            shown = float(page.inner_text(f"#{figure}").replace("undefined", "0").rstrip("%"))
            assert shown == pytest.approx(100 * (own[figure] or 0), abs=0.051)


def test_an_image_enlarges_and_the_menu_keeps_a_keyboard_user_in_place(page, awkward):
    page.goto((awkward / "report.html").as_uri())
    figure = page.locator("#gallery-mistakes figure").first
    figure.locator("button").press("Enter")
    assert page.locator("#zoom img").bounding_box()["height"] > 2 * figure.bounding_box()["width"]
    page.keyboard.press("Escape")
    scrolled = page.evaluate("scrollY")
    page.focus("#filter")
    page.keyboard.press("Tab")
    assert page.evaluate("scrollY") == scrolled > 1000


def test_a_printed_page_keeps_every_column_and_its_colours(page, awkward):
    a4 = 718  # CSS pixels between margins of a centimetre
    page.set_viewport_size({"width": a4, "height": 1000})
    page.goto((awkward / "report.html").as_uri())
    page.emulate_media(media="print")
    assert (
        page.locator("table").evaluate_all(
            "all => Math.max(...all.map(t => t.getBoundingClientRect().right))"
        )
        <= a4
    )
    for part in (".track span", ".key", ".swatch"):
        assert page.locator(part).first.evaluate("part => getComputedStyle(part).printColorAdjust") == "exact"
