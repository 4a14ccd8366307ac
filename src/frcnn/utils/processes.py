"""Starts and ends frcnn's Python processes."""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NoReturn


def start_module(
    module: str, *arguments: str | os.PathLike[str], environment: dict[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """The process imports what this one would, and nothing from its working folder. `options` are Popen's."""
    variables = os.environ | (environment or {}) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-P", "-m", module, *arguments], env=variables, **options)


def run_and_exit(main: Callable[[], int]) -> NoReturn:
    """Exits with `main`'s status, without the second that the interpreter spends taking torch apart."""
    status = None

    @atexit.register  # before `main` runs, so that it is called after every handler that `main` adds
    def leave() -> None:
        if status is not None:
            print(end="", flush=True)
            os._exit(status)

    status = main()
    sys.exit(status)
