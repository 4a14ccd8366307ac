"""Videos: ids that last, strides, frames as labels, and streams from servers on loopback."""

import socket
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, rows_of
from PIL import Image, ImageDraw

import frcnn
from frcnn import Detector, FrcnnError
from frcnn.datasets.discovery import load_dataset
from frcnn.inference import video
from frcnn.inference.predictor import Predictor
from frcnn.inference.streaming import Found

FRAMES = 60


def frame(number):
    """Red and green cross, and blue passes behind a pillar. A second red is there for one frame."""
    image = Image.new("RGB", (320, 160))
    pen = ImageDraw.Draw(image)
    for colour, x, y in (
        ("red", 10 + 4 * number, 20),
        ("lime", 280 - 4 * number, 26),
        ("blue", 20 + 4 * number, 110),
    ):
        pen.rectangle((x, y, x + 24, y + 24), colour)
    pen.rectangle((130, 100, 180, 160), "black")
    if number == 5:
        pen.rectangle((200, 110, 224, 134), "red")
    return image


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "clip.mp4"
    video.write_file(path, ((frame(number), number / 20) for number in range(FRAMES)))
    return path


@pytest.fixture
def by_colour(monkeypatch):
    """In place of the network: each colour's patches, so that the test is about tracking alone."""
    pytest.importorskip("trackers", exc_type=ImportError)
    from scipy import ndimage

    def outcomes(self, images, request):
        for image in images:
            rows = [
                (xs.start, ys.start, xs.stop, ys.stop, label)
                for label in range(3)
                for ys, xs in ndimage.find_objects(ndimage.label(np.asarray(image)[..., label] > 160)[0])
                if min(xs.stop - xs.start, ys.stop - ys.start) > 14
            ]
            table = np.float32(rows).reshape(-1, 5)
            yield (
                Found(table[:, :4], np.full(len(rows), 0.99, np.float32), table[:, 4].astype(int), None),
                image.size,
            )

    monkeypatch.setattr(Predictor, "_outcomes", outcomes)


@pytest.mark.parametrize("stride", [1, 3])
def test_objects_that_cross_or_hide_are_counted_once(trained, clip, by_colour, stride):
    detector = Detector(trained.model, "cpu")
    results = detector.predict(clip, track=True, stride=stride)
    assert [found.frame for found in results] == list(range(0, FRAMES, stride))
    assert any(2 not in found.labels for found in results)
    assert sorted(results[0].ids) == [1, 2, 3]
    assert dict(zip(results[0].names, results[0].ids, strict=True)) == dict(
        zip(results[-1].names, results[-1].ids, strict=True)
    )
    assert frcnn.count_objects(results + results) == dict.fromkeys(detector.classes[:3], 2)


def test_ids_reach_every_output(cli, trained, clip, by_colour):
    done = cli("predict", trained.model, clip, "--track", "--csv", "counts.csv", "--out", "drawn")
    assert done.out.startswith("3 objects in 60 frames (1 ")
    assert rows_of(Path("counts.csv"))[-1]["ids"] == "1 2 3"
    assert video.frame_count("drawn/clip.mp4") == FRAMES
    lines = cli("predict", trained.model, clip, "--track", "--json").out.splitlines()
    assert ('"id": 3' in lines[0], '"id": null' in lines[5]) == (True, True)
    assert "detections in 60 frames" in cli("predict", trained.model, clip, "--csv", "plain.csv").out


def test_frames_are_saved_as_labelled_images(cli, trained, clip, by_colour):
    cli("predict", trained.model, clip, "--stride", 25, "--save", "cvat", "--out", "frames")
    saved = contents(load_dataset("frames"))["all"]
    assert list(saved) == ["clip-000000.jpg", "clip-000025.jpg", "clip-000050.jpg"]
    assert len(saved["clip-000050.jpg"]) == 3


@pytest.fixture
def site(clip):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=clip.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_an_http_stream_is_read_and_its_password_stays_out_of_results(trained, site):
    host, _ = site
    detector = Detector(trained.model, "cpu")
    results = list(detector.stream(f"http://me:secret@{host}/clip.mp4?key=secret", stride=20))
    assert [(own.image, own.frame) for own in results] == [
        (f"http://{host}/clip.mp4", n) for n in (0, 20, 40)
    ]
    with pytest.raises(FrcnnError, match="cannot read the stream") as caught:
        list(detector.stream(f"http://me:secret@{host}/absent.mp4"))
    assert "secret" not in str(caught.value)


def test_a_playlist_opens_nothing_else(trained, site, clip):
    host, asked = site
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nhttp://{host}/clip.mp4\n#EXT-X-ENDLIST\n"
    clip.with_name("list.m3u8").write_text(playlist)
    with pytest.raises(FrcnnError, match="cannot read the stream"):
        list(Detector(trained.model, "cpu").stream(f"http://{host}/list.m3u8"))
    assert asked == ["/list.m3u8"]


def serve_rtsp(listener, packets):
    """Answers one client, and sends it H.264 units as RTP inside the connection."""
    sdp = "v=0\r\ns=x\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:one\r\n"
    answers = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(sdp)}\r\n\r\n{sdp}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }
    with listener.accept()[0] as client:
        method = ""
        while method != "PLAY":
            request = client.recv(4096).decode()
            method = request.split()[0]
            number = request.partition("CSeq: ")[2].split()[0]
            client.sendall(
                f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\n".encode() + answers.get(method, "\r\n").encode()
            )
        units = [
            (time, unit)
            for time, packet in enumerate(packets)
            for unit in packet.split(b"\0\0\1")
            if unit.strip(b"\0")
        ]
        for sequence, (time, unit) in enumerate(units):
            rtp = struct.pack(">BBHII", 0x80, 96, sequence, 4500 * time, 1) + unit
            client.sendall(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)


def test_an_rtsp_stream_is_read(trained):
    av = video.library()
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 320, 160, "yuv420p"
    encoder.options = {"bf": "0"}
    images = [av.VideoFrame.from_image(frame(number)) for number in range(FRAMES)]
    packets = [bytes(packet) for image in [*images, None] for packet in encoder.encode(image)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_rtsp, args=(listener, packets), daemon=True).start()
        address = f"rtsp://127.0.0.1:{listener.getsockname()[1]}/camera"
        results = Detector(trained.model, "cpu").stream(address, stride=10)
        frames = [next(results) for _ in range(3)]
    assert [(found.frame, found.width) for found in frames] == [(0, 320), (10, 320), (20, 320)]
