"""How torch's threads wait for work."""

import os

# With more cores, another program usually finds a free one, and there are more threads to wake.
_FEW_CORES = 4


def sleep_when_idle() -> None:
    """By default they spin. Beside a busy program, that takes the core from the thread that they wait for.

    OpenMP reads the variable once, when torch loads.
    """
    if (os.process_cpu_count() or 1) <= _FEW_CORES:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
