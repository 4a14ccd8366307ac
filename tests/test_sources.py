"""Patterns, videos and cameras; and what detections convert to."""

import json
from fractions import Fraction

import av
import numpy as np
import pandas
import pytest
from helpers import write, write_image
from PIL import Image

from frcnn import Detector, FrcnnError
from frcnn.inference import video

TIMES = [0, 0.1, 0.2, 0.5, 0.6]


@pytest.fixture(scope="module")
def detector(trained):
    return Detector(trained.model, "cpu")


@pytest.fixture(scope="module")
def pictures(shapes):
    return [Image.open(path).convert("RGB") for path in sorted((shapes / "test/images").iterdir())[:5]]


def record(path, pictures, times=TIMES, rotation=0, mirrored=False, **options):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w", options=options) as container:
        container.metadata["title"] = "caf\udce9"  # Latin-1, as old cameras write
        stream = container.add_stream("libx264", 10, {"crf": "0"})
        codec = stream.codec_context
        codec.width, codec.height = pictures[0].size
        codec.pix_fmt = "yuv444p"
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for picture, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts = round(10 * time)
            frame.time_base = Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.MKV", "a.ts"])
def test_a_video_gives_a_line_a_frame_with_its_time(cli, detector, trained, pictures, tmp_path, name):
    done = cli("predict", trained.model, record(tmp_path / name, pictures), "--json")
    lines = [json.loads(line) for line in done.out.splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == list(enumerate(TIMES))
    for line, expected in zip(lines, detector.predict(pictures), strict=True):
        assert line["detections"][0]["box"] == pytest.approx(expected.boxes[0], abs=2)


def test_the_annotated_video_plays_in_a_browser(cli, trained, pictures, tmp_path, browser):
    odd = [picture.crop((0, 0, 159, 127)) for picture in pictures]
    sources = [record(tmp_path / f"{folder}/clip.mkv", odd) for folder in "ab"]
    assert (
        cli("predict", trained.model, *sources, write_image(tmp_path / "clip.png"), "--out", "out").status
        == 0
    )
    out = tmp_path / "cwd/out"
    assert {path.name for path in out.glob("clip*")} == {"clip.mp4", "clip-2.mp4", "clip.jpg"}
    frames = list(video.read_file(str(out / "clip-2.mp4")))
    assert [frame.time for frame in frames] == pytest.approx(TIMES)
    assert abs(np.asarray(frames[0].image.resize(odd[0].size), int) - odd[0]).max() > 100  # the boxes
    page = browser.new_page()
    page.goto(write(out / "play.html", '<video src="clip.mp4" muted autoplay></video>').as_uri())
    page.wait_for_function("document.querySelector('video').ended", timeout=10_000)
    assert page.evaluate("document.querySelector('video').videoWidth") == 160


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_shown_as_a_player_shows_it(pictures, tmp_path, rotation, mirrored):
    """FFmpeg turns the stored frame counter-clockwise, and then mirrors it."""
    path = record(tmp_path / "a.mov", pictures, rotation=rotation, mirrored=mirrored)
    expected = np.rot90(pictures[0], rotation // 90)
    shown = np.asarray(next(video.read_file(str(path))).image, int)
    assert abs(shown - (expected[:, ::-1] if mirrored else expected)).mean() < 2


def test_only_a_stream_keeps_its_frames(detector, pictures, tmp_path):
    path = record(tmp_path / "a.mp4", pictures)
    assert next(detector.stream(path)).draw().size == pictures[0].size
    with pytest.raises(FrcnnError, match="pass the image"):
        detector.predict(path)[0].draw()


def test_bad_videos_are_reported_and_the_rest_is_done(cli, trained, pictures, tmp_path):
    whole = record(
        tmp_path / "whole.mp4", pictures * 8, np.arange(40) / 10, movflags="faststart"
    ).read_bytes()
    write(tmp_path / "in/cut.mp4", whole[: len(whole) // 3])
    write(tmp_path / "in/empty.avi", b"")
    write(tmp_path / "in/list.mp4", "ffconcat version 1.0\nfile other.mp4\n")
    record(tmp_path / "in/other.mp4", pictures)
    done = cli("predict", trained.model, tmp_path / "in", "--json")
    assert done.status == 1
    assert all(f"{name}: cannot read the video" in done.err for name in ("cut.mp4", "empty.avi", "list.mp4"))
    assert [done.out.count(name) for name in ("other.mp4", "list.mp4")] == [5, 0]


def test_a_camera_is_read_until_ctrl_c_and_its_video_is_whole(cli, trained, tmp_path, monkeypatch):
    """FFmpeg's test pattern, at its own pace, stands in for the device."""
    monkeypatch.setattr(
        video, "_camera_address", lambda _: ("testsrc=s=96x64:r=50,realtime", "r", "lavfi", {})
    )
    read = video.read_camera

    def interrupted(name, stride):
        for _, frame in zip(range(6), read(name), strict=False):
            yield frame
        raise KeyboardInterrupt

    monkeypatch.setattr(video, "read_camera", interrupted)
    done = cli("predict", trained.model, "camera:1", "--json", "--out", "out")
    lines = [json.loads(line) for line in done.out.splitlines()]
    assert (done.status, len(lines)) == (0, 6)
    assert [line["time"] for line in lines] == pytest.approx([line["frame"] / 50 for line in lines])
    assert len(list(video.read_file(str(tmp_path / "cwd/out/camera-1.mp4")))) == 6


def test_a_missing_camera_is_an_error(cli, trained):
    done = cli("predict", trained.model, "camera:87")
    assert (done.status, "camera:87" in done.err) == (1, True)


def test_patterns(detector, tmp_path):
    files = [
        str(write_image(tmp_path / name)) for name in ("a/1.jpg", "a/deep/2.jpg", "b/1.png", "b/[x].jpg")
    ]
    write(tmp_path / "a/1.txt", "")

    def matched(pattern):
        return [found.image for found in detector.predict(str(tmp_path / pattern))]

    assert matched("*/1.*") == [files[0], files[2]]
    assert matched("a/**") == files[:2]
    assert matched("[a]") == files[:2]
    assert detector.predict(files[3]).image == files[3]
    with pytest.raises(FrcnnError, match="no image or video matches"):
        matched("*.gif")


def test_an_open_file_is_an_image(detector, tmp_path):
    with write_image(tmp_path / "a.jpg").open("rb") as file:
        assert detector.predict(file).width == 100


def test_detections_convert(detector, pictures):
    found = detector.predict(pictures[0], conf=0.05)
    theirs = found.to_supervision()
    assert (theirs.xyxy.tolist(), theirs.confidence.tolist()) == (found.boxes.tolist(), found.scores.tolist())
    assert (theirs.class_id.tolist(), theirs["class_name"].tolist()) == (found.labels.tolist(), found.names)
    assert len(found[:0].to_supervision()) == 0
    table = pandas.concat([found[:0].to_pandas(), found.to_pandas()])
    assert list(table) == ["image", "x1", "y1", "x2", "y2", "label", "score"]
    assert (table.label.tolist(), table.x2.tolist()) == (found.names, found.boxes[:, 2].tolist())
