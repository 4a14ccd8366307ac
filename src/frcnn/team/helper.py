"""The program of a helper. Its leader sends the job to its input, and reads its output."""

import gc
import os
import pickle
import sys

import torch  # noqa: F401  a broken installation fails now, before the leader waits for this process

from frcnn.errors import FrcnnError
from frcnn.team.joining import joined
from frcnn.team.members import MemberLost

if __name__ == "__main__":
    team, meeting_file, job = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "w", buffering=1, encoding="utf-8", errors="backslashreplace") as report:
        os.dup2(2, 1)  # libraries print too
        print("ready", file=report)
        try:
            with joined(team, meeting_file):
                job()
        except (MemberLost, KeyboardInterrupt):
            pass  # the leader says so
        except (FrcnnError, OSError) as error:
            print(*str(error).splitlines(), file=report)
    gc.freeze()  # for a quick exit
