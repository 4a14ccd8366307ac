"""Forms a team: with the processes that torchrun started, or with helpers for the other devices named."""

import atexit
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import IO, cast

from frcnn.console import log
from frcnn.errors import FrcnnError
from frcnn.team.members import ALONE, MemberLost, Team, current_team, device_names, talking, torchrun_job

_PATIENCE = timedelta(hours=1)  # the others wait while the leader downloads weights or cuts crops
_SECONDS_TO_EXIT = 10


@contextmanager
def together(devices: object, job: Callable[[], object]) -> Iterator[Team]:
    """A helper calls `job` while this process runs the block."""
    if torchrun_job() and (size := int(os.environ["WORLD_SIZE"])) > 1:
        with joined(Team(int(os.environ["RANK"]), size), None) as team:
            yield team
    elif not torchrun_job() and (size := len(device_names(devices))) > 1:
        with _with_helpers(size, job) as team:
            yield team
    else:
        yield ALONE


@contextmanager
def joined(team: Team, meeting_file: str | None) -> Iterator[Team]:
    import torch

    with ExitStack() as stack:
        with talking() as distributed:
            has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
            if not distributed.is_initialized():  # a script under torchrun may train more than once
                if meeting_file:
                    store = distributed.FileStore(meeting_file, team.size)
                else:
                    store, _, _ = next(distributed.rendezvous("env://", timeout=_PATIENCE))
                # torchrun's store outlives a restart, and then holds the addresses of dead processes.
                fresh = distributed.PrefixStore(f"frcnn/{store.add('frcnn/teams', 0)}", store)
                backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
                distributed.init_process_group(
                    backend, store=fresh, timeout=_PATIENCE, rank=team.rank, world_size=team.size
                )
                (stack.callback if meeting_file else atexit.register)(_leave)
                team.most(0)  # all have read the count
                store.add("frcnn/teams", int(team.leads))
        stack.callback(current_team.reset, current_team.set(team))
        stack.callback(log.setLevel, log.level)
        log.setLevel(log.level if team.leads else logging.ERROR)
        yield team


def _leave() -> None:
    with talking() as distributed:
        if distributed.is_initialized():
            distributed.destroy_process_group()


@contextmanager
def _with_helpers(size: int, job: Callable[[], object]) -> Iterator[Team]:
    """They meet in a file and talk over loopback, so no port is open to other machines."""
    import torch

    loopback, threads = "lo0" if sys.platform == "darwin" else "lo", max(1, torch.get_num_threads() // size)
    shared = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "LOCAL_WORLD_SIZE": str(size)}
    with ExitStack() as stack:
        meeting_file = os.path.join(stack.enter_context(TemporaryDirectory(prefix="frcnn-team-")), "meeting")
        for name in shared.keys() - os.environ.keys():
            os.environ[name] = shared[name]
            stack.callback(os.environ.pop, name)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        reports = [
            stack.enter_context(_helper(Team(rank, size), meeting_file, threads, job))
            for rank in range(1, size)
        ]
        if not all(report.readline() for report in reports):
            raise FrcnnError("a process for another device could not start")
        try:
            with joined(Team(0, size), meeting_file) as team:
                yield team
        except MemberLost as error:
            causes = (report.readline().decode().strip() for report in reports)
            raise FrcnnError(next(filter(None, causes), str(error))) from None


@contextmanager
def _helper(team: Team, meeting_file: str, threads: int, job: Callable[[], object]) -> Iterator[IO[bytes]]:
    """Gives its output: a line when it is ready, and one more with its error, if it meets one."""
    own = {"LOCAL_RANK": str(team.rank), "OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "frcnn.team.helper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the leader
    ) as process:
        try:
            with cast(IO[bytes], process.stdin) as orders:
                pickle.dump((team, meeting_file, job), orders)
            yield cast(IO[bytes], process.stdout)
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_EXIT)
            process.kill()
