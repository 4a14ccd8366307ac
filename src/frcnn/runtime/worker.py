"""The program of a worker. The main process sends the job to its input, and reads its output."""

import os
import pickle
import sys

from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import ProcessLost
from frcnn.runtime.launch import joined
from frcnn.utils.exiting import run_and_exit
from frcnn.utils.gc import gc_paused


def _main() -> int:
    with gc_paused():
        import torch  # noqa: F401  a broken installation fails now, before the main process waits for this one

        group, store_file, job = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "w", buffering=1, encoding="utf-8", errors="backslashreplace") as output:
        os.dup2(2, 1)  # libraries print too
        print("ready", file=output)
        try:
            with joined(group, store_file):
                job(group)
        except ProcessLost, KeyboardInterrupt:
            pass  # the main process says so
        except (FrcnnError, OSError) as error:
            print(*str(error).splitlines(), file=output)
    return 0


if __name__ == "__main__":
    run_and_exit(_main)
