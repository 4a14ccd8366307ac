"""Clocks for calls and for whole processes."""

import statistics
import subprocess
import sys
import time

import torch

# A child starts with its parent's peak memory, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def seconds(work, warm_up=1, calls=1, rounds=3):
    """A call's time: the median over rounds of `calls` calls."""

    def round_of(count):
        start = time.perf_counter()
        for _ in range(count):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    round_of(warm_up)
    return statistics.median(round_of(calls) for _ in range(rounds)) / calls


def process(*words):
    """The seconds and the peak megabytes of `python WORDS`, start-up included. For Linux."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return tuple(map(float, done.stdout.split()))


def show(name, figure):
    print(f"  {name:64} {figure}", flush=True)
