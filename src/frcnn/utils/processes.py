"""Starts another Python process on one of frcnn's modules."""

import os
import subprocess
import sys
from typing import Any


def start_module(
    module: str, *arguments: str | os.PathLike[str], environment: dict[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """The process imports what this one would, and nothing from its working folder. `options` are Popen's."""
    variables = os.environ | (environment or {}) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-P", "-m", module, *arguments], env=variables, **options)
