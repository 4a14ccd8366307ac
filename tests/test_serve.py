"""The server on loopback, and its page in Chromium."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO

import httpx
import pytest
import uvicorn
from helpers import write
from PIL import Image
from playwright.sync_api import expect

from frcnn import Detector
from frcnn.config import ServeOptions, checked
from frcnn.serve import app, uploads
from frcnn.weights.model_file import load_model, save_model

NAMES = ["<img src=x onerror=alert(1)>", "猫", "a & b", "star"]


@contextmanager
def running(detector, port=0, **options):
    with socket.create_server(("127.0.0.1", port)) as listener:
        config = uvicorn.Config(
            app.create_app(detector._predictor, checked(ServeOptions, options)),
            log_level="critical",
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def detector(trained, tmp_path_factory):
    model = load_model(trained.model)
    path = tmp_path_factory.mktemp("served") / "m.safetensors"
    save_model(model, path, replace(model.spec, classes=NAMES, class_confidences={}))
    return Detector(path, "cpu", precision="float32")


@pytest.fixture(scope="module")
def client(detector):
    with running(detector) as client:
        yield client


@pytest.fixture(scope="module")
def photos(shapes):
    return sorted((shapes / "test/images").iterdir())


def encoded(image, kind):
    image.save(file := BytesIO(), kind)
    return file.getvalue()


def assert_answers(response, expected):
    found = response.json()
    assert (found["width"], [entry["label"] for entry in found["detections"]]) == (
        expected.width,
        expected.names,
    )
    for entry, box in zip(found["detections"], expected.boxes, strict=True):
        assert entry["box"] == pytest.approx(box, abs=0.05)


def test_an_image_is_the_body_or_a_forms_file(client, detector, photos):
    expected = detector.predict(photos[0]).to_dict() | {"image": None}
    content = photos[0].read_bytes()
    as_curl_sends = {"content-type": "application/x-www-form-urlencoded"}
    assert client.post("/predict", content=content, headers=as_curl_sends).json() == expected
    assert client.post("/predict", files={"any": ("../x", content)}, data={"a": "b"}).json() == expected
    assert client.get("/health").json() | {"confidence": 0} == {
        "status": "ok",
        "classes": NAMES,
        "confidence": 0,
        "thresholds": detector.thresholds,
        "waiting": 0,
    }
    assert (
        "multipart/form-data"
        in client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
    )


def test_an_export_is_served(exported, photos):
    with running(Detector(exported)) as client:
        assert_answers(
            client.post("/predict", content=photos[0].read_bytes()), Detector(exported).predict(photos[0])
        )


def test_bad_input_gets_a_refusal_with_its_cause(client, photos, monkeypatch):
    content = photos[0].read_bytes()
    form = {"content-type": "multipart/form-data; boundary=x"}
    monkeypatch.setattr(uploads, "MOST_BYTES", 1_000_000)
    for status, cause, request in [
        (400, "not an image", {"content": b""}),
        (400, "not an image", {"content": str(photos[0]).encode()}),
        (400, "not an image", {"json": {"path": str(photos[0])}}),
        (400, "cannot read", {"content": content[: len(content) // 2]}),
        (400, "no file", {"files": {"file": (None, str(photos[0]))}}),
        (400, "Too many files", {"files": {"a": content, "b": content}}),
        (400, "", {"content": b"not a form", "headers": form}),
        (413, "over 1 MB", {"content": bytes(1_000_001)}),
        (413, "over 1 MB", {"content": iter([bytes(600_000)] * 2)}),
        (413, "over 1 MB", {"files": {"file": bytes(1_100_000)}}),
        (413, "megapixels", {"content": b"P6 10001 10000 255\n"}),
        (413, "megapixels", {"content": b"P6 90000 90000 255\n"}),
        (422, "conf", {"content": content, "params": {"conf": 2}}),
        (422, "conf", {"content": content, "params": {"conf": "nan"}}),
    ]:
        response = client.post("/predict", **request)
        assert (response.status_code, cause in str(response.json()["detail"])) == (status, True), (
            response.text
        )
    assert client.get("/health").json()["waiting"] == 0


def test_clients_at_once_each_get_their_own_answer(client, detector, photos):
    def ask(number):
        photo = photos[number % len(photos)]
        conf = [0.1, 0.6][number % 2]
        content = photo.read_bytes()[: 900 if number % 7 == 0 else None]
        return photo, conf, client.post("/predict", content=content, params={"conf": conf})

    with ThreadPoolExecutor(16) as pool:
        for number, (photo, conf, response) in enumerate(list(pool.map(ask, range(48)))):
            assert response.status_code == (400 if number % 7 == 0 else 200)
            if number % 7:
                assert_answers(response, detector.predict(photo, conf=conf))


def test_a_full_queue_answers_503_and_recovers(client, detector, photos, monkeypatch):
    monkeypatch.setattr(app, "MOST_WAITING", 2)
    with ThreadPoolExecutor(2) as pool:
        with detector._predictor.network._in_use:
            held = [pool.submit(client.post, "/predict", content=photos[0].read_bytes()) for _ in range(2)]
            for _ in range(500):
                if client.get("/health").json()["waiting"] == 2:
                    break
                time.sleep(0.01)
            refusal = client.post("/predict", content=photos[0].read_bytes())
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert [future.result().status_code for future in held] == [200, 200]


def test_a_stalled_upload_gives_its_place_up(client, monkeypatch):
    monkeypatch.setattr(uploads, "_SECONDS_TO_UPLOAD", 0.1)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nP6")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_the_command_listens_on_loopback_and_explains_a_taken_port(cli, client, trained):
    done = cli("serve", trained.model, "--port", client.base_url.port)
    assert (done.status, "cannot listen on 127.0.0.1" in done.err) == (1, True)


def test_other_sites_are_refused(client, detector):
    def status(own, **headers):
        return own.post("/predict", headers=headers).status_code

    port = client.base_url.port
    assert (
        status(client, host=f"localhost:{port}", origin=f"http://localhost:{port}") == 400
    )  # for its empty body
    for headers in ({"host": "a.example"}, {"origin": "http://a.example"}, {"origin": "null"}, {"host": "["}):
        assert status(client, **headers) == 403
    with running(detector, allow_host="a.example") as proxied:
        assert [status(proxied, host="a.example"), status(proxied, origin="https://a.example")] == [400, 400]
    with running(detector, host="0.0.0.0") as public:  # the app alone: the listener stays on loopback
        assert [status(public, host="a.example"), status(public, origin="http://a.example")] == [400, 403]


def test_stopping_during_a_stalled_upload_prints_no_traceback(detector):
    with socket.socket() as connection, running(detector) as client:
        connection.connect(("127.0.0.1", client.base_url.port))
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nP6")
        while not client.get("/health").json()["waiting"]:
            time.sleep(0.01)
        twin = connection.dup()
    with twin:
        assert twin.recv(100).startswith(b"HTTP/1.1 503")


def test_the_page_outlasts_a_restart_with_another_model(browser, detector, trained, photos):
    page = browser.new_page(viewport={"width": 375, "height": 700})
    posts = []
    page.on("requestfinished", lambda request: request.method == "POST" and posts.append(request.url))
    with running(detector) as client:
        page.goto(str(client.base_url))
        page.set_input_files("#files", photos[:1])
        page.wait_for_selector("canvas:visible")
    page.set_input_files("#files", photos[1:4])
    page.wait_for_selector("#offline:visible")
    with page.expect_download():
        page.click(".picture:visible")
    page.locator(".remove").first.click()

    other = Detector(trained.model, "cpu")
    with running(other, port=client.base_url.port):
        page.wait_for_selector("#offline", state="hidden")
        expect(page.locator("canvas:visible")).to_have_count(3, timeout=30_000)
        assert [text.strip() for text in page.locator("#classes label").all_inner_texts()] == other.classes
        assert (page.locator(".failed").count(), len(posts)) == (0, 4)
        assert other.predict(photos[0]).names[0] in page.locator(".status").last.inner_text()
        for box in page.locator("#classes input").all():
            box.uncheck()
        assert page.locator(".status").last.inner_text().endswith("hidden by your filters")
        page.goto(f"{client.base_url}/docs")
        assert "POST /predict" in page.inner_text("main")


def test_the_page_takes_a_dropped_folder(browser, client, photos, tmp_path):
    for name in ("a.jpg", "inner/b.jpg", ".DS_Store"):
        write(tmp_path / name, photos[0].read_bytes())
    page = browser.new_page()
    page.goto(str(client.base_url))
    page.wait_for_selector("#classes input")
    # Only the browser itself can make the entry of a real folder.
    chromium = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        chromium.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})
    expect(page.locator("canvas:visible")).to_have_count(2, timeout=30_000)
    assert sorted(page.locator(".name").all_inner_texts()) == ["a.jpg", "b.jpg"]


def test_the_page_waits_for_as_long_as_a_busy_server_asks(browser, client, photos):
    page = browser.new_page()
    posted = []

    def busy_at_first(route):
        posted.append(time.monotonic())
        if len(posted) == 1:
            route.fulfill(status=503, headers={"Retry-After": "2"})
        else:
            route.continue_()

    page.route("**/predict*", busy_at_first)
    page.goto(str(client.base_url))
    page.set_input_files("#files", photos[:1])
    page.wait_for_selector("canvas:visible")
    assert posted[1] - posted[0] >= 2


def test_the_page(browser, client, detector, photos, tmp_path):
    page = browser.new_page()
    faults = []
    requests = []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: faults.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(str(client.base_url))
    page.wait_for_selector("#classes input")
    assert [text.strip() for text in page.locator("#classes label").all_inner_texts()] == NAMES

    tiff = write(tmp_path / "<b>.tif", encoded(Image.open(photos[1]), "TIFF"))
    page.set_input_files("#files", [tiff, write(tmp_path / "notes.jpg", "text")])
    dropped = page.evaluate_handle(
        """bytes => { const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "a.jpg", {type: "image/jpeg"})); return data; }""",
        list(photos[0].read_bytes()),
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    card = page.locator("figure").first
    card.locator("canvas").wait_for()
    assert page.locator(".name").all_inner_texts() == ["a.jpg", "<b>.tif", "notes.jpg"]
    assert page.locator("canvas:visible").count() == 2
    assert "not an image" in page.locator(".failed .status").inner_text()

    def saved(button):
        with page.expect_download() as download:
            card.locator(button).click()
        return download.value.path()

    def shown():
        drawn = card.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        return [entry["label"] for entry in json.loads(saved(".json").read_text())["detections"]], drawn

    at_first = shown()
    assert at_first[0] == detector.predict(photos[0]).names != []
    page.locator("#confidence").fill("0.02")
    more = shown()
    assert more[0] == detector.predict(photos[0], conf=0.02).names != at_first[0]
    page.locator("#classes input").nth(NAMES.index(more[0][0])).uncheck()
    fewer = shown()
    assert fewer[0] == [name for name in more[0] if name != more[0][0]]
    assert len({at_first[1], more[1], fewer[1]}) == 3
    assert Image.open(saved(".picture")).size == (160, 128)
    assert faults == []
    assert all(url.removeprefix("blob:").startswith(str(client.base_url)) for url in requests)
