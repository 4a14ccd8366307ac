"""A quick end for a process that has loaded torch."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import NoReturn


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
