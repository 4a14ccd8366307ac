"""How a result came about: the command, the device and the versions."""

import platform
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

from frcnn import __version__

typed_command: ContextVar[str | None] = ContextVar("typed_command", default=None)


def call_text(name: str, *arguments: Any, **keywords: Any) -> str:
    """A Python call, without the keywords that are None."""

    def text(value: Any) -> str:
        return repr(str(value) if isinstance(value, PurePath) else value)

    named = (f"{key}={text(value)}" for key, value in keywords.items() if value is not None)
    return f"{name}({', '.join([*map(text, arguments), *named])})"


def environment(device: object, precision: str) -> dict[str, Any]:
    from importlib.metadata import version  # slow to import, and `--help` needs this module

    versions = {"frcnn": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in ("torch", "torchvision", "timm")}
    return {"device": str(device), "precision": precision, "versions": versions}
