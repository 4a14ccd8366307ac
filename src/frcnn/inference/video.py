"""Frames from a video file or a camera, and back into a file that browsers play."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from threading import Condition, Thread
from typing import Any

from PIL import Image

from frcnn.errors import FrcnnError, first_line
from frcnn.images.orientation import upright
from frcnn.utils.extras import needing

SUFFIXES = frozenset(
    f".{suffix}" for suffix in "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv".split()
)
# Only containers that hold their own frames: a playlist in disguise would open other files, or addresses.
CONTAINERS = "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo,ogg"
_CLOCK = Fraction(1, 90_000)
_USUAL_RATE = 30
_SECONDS_THAT_MAY_BE_MISSING = 1


@dataclass(frozen=True)
class Frame:
    image: Image.Image
    video: str  # the file or the camera
    index: int
    time: float  # in seconds since the first frame


def library() -> Any:
    with needing("video", "video"):
        import av
    return av


def read_file(path: str, stride: int = 1) -> Iterator[Frame]:
    with _opened(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        decoded = 0
        last_time = 0.0

        def is_wanted(index: int, time: float) -> bool:
            nonlocal decoded, last_time
            decoded = index + 1
            last_time = time
            return index % stride == 0

        yield from frames_of(container, path, is_wanted)
        if not decoded:
            raise ValueError("it has no frames")
        stated = float((stream.duration or 0) * stream.time_base)
        ends_early = stated - last_time > max(_SECONDS_THAT_MAY_BE_MISSING, 0.1 * stated)
        if ends_early and decoded < stream.frames:
            raise ValueError(f"it is cut off after {last_time:.1f} of its {stated:.1f} s")


def frame_count(path: str) -> int:
    """As the file states it, or else 0."""
    library()  # its absence is not the file's fault
    try:
        with _opened(path) as container:
            return int(container.streams.video[0].frames)
    except FrcnnError:
        return 0


def read_camera(name: str, stride: int = 1) -> Iterator[Frame]:
    """The latest frame each time, so that a slow model skips frames and does not fall behind."""
    latest: deque[Frame | Exception | None] = deque(maxlen=1)
    changed = Condition()
    wanted = True

    def offer(item: Frame | Exception | None) -> None:
        with changed:
            changed.wait_for(lambda: isinstance(item, Frame) or not latest or not wanted)
            latest.append(item)
            changed.notify_all()

    def capture() -> None:
        try:
            with naming(name, "open the camera"), library().open(*_camera_address(name)) as container:
                for frame in frames_of(container, name, lambda index, _: index % stride == 0):
                    offer(frame)
                    if not wanted:
                        break
            offer(None)
        except Exception as error:
            offer(error)

    thread = Thread(target=capture, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest)
                item = latest.pop()
                changed.notify_all()
            if isinstance(item, Exception):
                raise item
            if item is None:
                return
            yield item
    finally:
        with changed:
            wanted = False
            changed.notify_all()
        thread.join(1)


def _camera_address(name: str) -> tuple[str, str, str, dict[str, str]]:
    """The device, the mode, FFmpeg's format and its options."""
    which = name.removeprefix("camera").removeprefix(":") or "0"
    if sys.platform == "darwin":
        return f"{which}:none", "r", "avfoundation", {"framerate": str(_USUAL_RATE)}
    if sys.platform == "win32":
        if which.isdecimal():
            raise FrcnnError(
                f'{name}: on Windows, name the camera as Device Manager does: "camera:Integrated Camera"'
            )
        return f"video={which}", "r", "dshow", {}
    return f"/dev/video{which}" if which.isdecimal() else which, "r", "v4l2", {}


def frames_of(container: Any, name: str, is_wanted: Callable[[int, float], bool]) -> Iterator[Frame]:
    """As a player shows them: upright, with square pixels, and timed from the first.

    `is_wanted` gets each one's index and time, before the work of converting it.
    """
    if not container.streams.video:
        raise ValueError("it has no video stream")
    stream = container.streams.video[0]
    first = None
    rate = stream.guessed_rate or _USUAL_RATE
    aspect = stream.sample_aspect_ratio or 1
    for index, frame in enumerate(container.decode(stream)):
        time = float(index / rate) if frame.time is None else frame.time
        first = time if first is None else first
        if not is_wanted(index, time - first):
            continue
        image = Image.fromarray(frame.to_ndarray(width=round(frame.width * aspect), format="rgb24"))
        yield Frame(upright(image, _orientation(frame)), name, index, time - first)


def _orientation(frame: Any) -> int:
    """EXIF's number for the frame's display matrix, which may mirror as well as turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d, *_ = memoryview(matrix).cast("B").cast("i")
    if abs(a) >= abs(b):
        return {(True, True): 1, (False, True): 2, (False, False): 3, (True, False): 4}[a > 0, d > 0]
    return {(True, True): 5, (True, False): 6, (False, False): 7, (False, True): 8}[b > 0, c > 0]


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    options = {"format_whitelist": CONTAINERS}
    with (
        naming(path, "read the video"),
        open(path, "rb") as file,
        library().open(file, container_options=options) as container,
    ):
        if not container.streams.video:
            raise ValueError("it has no video stream")
        yield container


@contextmanager
def naming(name: object, action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, library().FFmpegError) as error:
        raise FrcnnError(
            f"{name}: cannot {action}: {getattr(error, 'strerror', None) or first_line(error)}"
        ) from None


def write_file(path: Path, images: Iterable[tuple[Image.Image, float]]) -> None:
    """H.264 in MP4, each image at its time in seconds. If `images` raises, those so far are kept."""
    av = library()
    rest = iter(images)
    head = list(islice(rest, 1))
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container:
        # Without B-frames, so that uneven times keep their order.
        stream = container.add_stream("libx264", _USUAL_RATE, {"preset": "veryfast", "crf": "21", "bf": "0"})
        width, height = (side + side % 2 for side in head[0][0].size)  # the colours are stored at half size
        codec = stream.codec_context
        codec.width = width
        codec.height = height
        codec.pix_fmt = "yuv420p"
        stream.time_base = codec.time_base = _CLOCK
        codec.colorspace = av.video.reformatter.Colorspace.ITU601  # what the conversion uses
        tick = -1
        try:
            for image, time in chain(head, rest):
                frame = av.VideoFrame.from_image(image)
                tick = max(tick + 1, round(time / _CLOCK))
                frame.pts = tick
                frame.time_base = _CLOCK
                container.mux(stream.encode(frame))
        finally:
            container.mux(stream.encode())
