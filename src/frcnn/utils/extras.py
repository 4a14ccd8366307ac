"""Heavy libraries that only some commands need."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from frcnn.errors import FrcnnError
from frcnn.utils.gc import gc_paused


def silence_telemetry() -> None:
    """ONNX Runtime and OpenVINO report their use to their makers, from the import on, unless stopped."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """For a block of imports. A missing one gets the command that installs it."""
    silence_telemetry()
    try:
        with gc_paused():
            yield
    except ModuleNotFoundError as error:
        raise FrcnnError(
            f"{purpose} needs {error.name}, which is not installed; "
            f'in the folder that frcnn was installed from, run: pip install ".[{extra}]"'
        ) from None
    except ImportError as error:  # such as OpenCV without a system library
        raise FrcnnError(f"{purpose} cannot start: {error}") from None
