"""Frames from an RTSP or HTTP address that the user names."""

import re
from collections.abc import Iterator
from time import monotonic

from frcnn.inference import video

# No playlists and no local files: a server must not be able to make frcnn open anything else.
_OPTIONS = {
    "format_whitelist": f"{video.CONTAINERS},mpjpeg,mjpeg,rtsp",
    "protocol_whitelist": "http,https,rtp,tcp,tls",
    "rtsp_transport": "tcp",  # UDP loses packets whenever the model is busy
    "tls_verify": "1",
}
_SECONDS_TO_ANSWER = 15
_MOST_SECONDS_BEHIND = 2
_SECONDS_THAT_MEAN_WAITING = 0.02


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"(?i)(rtsps?|https?)://", source))


def read_stream(address: str, stride: int = 1) -> Iterator[video.Frame]:
    """Every frame of a file. Of a live stream, frames are skipped while the model is behind."""
    name = _without_secrets(address)
    with (
        video.naming(name, "read the stream"),
        video.library().open(address, container_options=_OPTIONS, timeout=_SECONDS_TO_ANSWER) as container,
    ):
        began = asked = monotonic()

        def is_wanted(index: int, time: float) -> bool:
            nonlocal began, asked
            now = monotonic()
            if now - asked > _SECONDS_THAT_MEAN_WAITING:  # so nothing is queued
                began = now - time
            asked = now
            is_behind = not container.duration and now - began - time > _MOST_SECONDS_BEHIND
            return index % stride == 0 and not is_behind

        for frame in video.frames_of(container, name, is_wanted):
            yield frame
            asked = monotonic()


def _without_secrets(address: str) -> str:
    """For results and messages. A camera's address often holds its password."""
    scheme, _, rest = address.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"
