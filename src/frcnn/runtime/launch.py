"""Forms a process group: of those that torchrun started, or with a worker for each further device."""

import atexit
import logging
import os
import pickle
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import IO, cast

from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import (
    SINGLE_PROCESS,
    ProcessGroup,
    ProcessLost,
    communicating,
    device_names,
    torchrun_job,
)
from frcnn.utils.console import log
from frcnn.utils.processes import start_module

Job = Callable[[ProcessGroup], object]

_TIMEOUT = timedelta(hours=1)  # the others wait while the main process downloads weights or cuts crops
_SECONDS_TO_EXIT = 10


@contextmanager
def launch(devices: object, job: Job) -> Iterator[ProcessGroup]:
    """Each worker calls `job` while this process runs the block. Under torchrun, every process runs it."""
    world_size = int(os.environ["WORLD_SIZE"]) if torchrun_job() else len(device_names(devices))
    if world_size <= 1:
        yield SINGLE_PROCESS
    elif torchrun_job():
        with joined(ProcessGroup(int(os.environ["RANK"]), world_size), None) as group:
            yield group
    else:
        with _with_workers(world_size, job) as group:
            yield group


@contextmanager
def joined(group: ProcessGroup, store_file: str | None) -> Iterator[ProcessGroup]:
    """Without `store_file`, the processes meet at torchrun's store."""
    with ExitStack() as stack:
        with communicating() as distributed:
            if not distributed.is_initialized():  # a script under torchrun may train more than once
                _init_process_group(group, store_file)
                if store_file:
                    stack.callback(_leave)
                else:
                    atexit.register(_leave)
        if not group.is_main:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield group


def _init_process_group(group: ProcessGroup, store_file: str | None) -> None:
    import torch

    with communicating() as distributed:
        if store_file:
            store = distributed.FileStore(store_file, group.world_size)
        else:
            store, _, _ = next(distributed.rendezvous("env://", timeout=_TIMEOUT))
        # torchrun's store outlives a restart, and then holds the addresses of dead processes.
        earlier_groups = store.add("frcnn/groups", 0)
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
            store=distributed.PrefixStore(f"frcnn/{earlier_groups}", store),
            timeout=_TIMEOUT,
            rank=group.rank,
            world_size=group.world_size,
        )
        group.all_reduce_max(0)  # a barrier: all have read the count
        if group.is_main:
            store.add("frcnn/groups", 1)


def _leave() -> None:
    with communicating() as distributed:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def loopback_interface() -> str:
    """`lo` on Linux, `lo0` on macOS, and a longer name on Windows."""
    import psutil

    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == "127.0.0.1" for own in addresses):
            return name
    raise FrcnnError("several devices need a network interface with the address 127.0.0.1, and there is none")


@contextmanager
def _with_workers(world_size: int, job: Job) -> Iterator[ProcessGroup]:
    """They meet in a file and talk over loopback, so no port is open to other machines."""
    import torch

    interface = loopback_interface()
    threads = max(1, torch.get_num_threads() // world_size)
    variables = {
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
        "LOCAL_WORLD_SIZE": str(world_size),
    }
    with ExitStack() as stack:
        store_file = os.path.join(stack.enter_context(TemporaryDirectory(prefix="frcnn-group-")), "store")
        for name in variables.keys() - os.environ.keys():
            os.environ[name] = variables[name]
            stack.callback(os.environ.pop, name)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        outputs = [
            stack.enter_context(_worker(ProcessGroup(rank, world_size), store_file, threads, job))
            for rank in range(1, world_size)
        ]
        if not all(output.readline() for output in outputs):
            raise FrcnnError("a process for another device could not start")
        try:
            with joined(ProcessGroup(0, world_size), store_file) as group:
                yield group
        except ProcessLost as error:
            causes = (output.readline().decode().strip() for output in outputs)
            raise FrcnnError(next(filter(None, causes), str(error))) from None


@contextmanager
def _worker(group: ProcessGroup, store_file: str, threads: int, job: Job) -> Iterator[IO[bytes]]:
    """Gives its output: a line when it is ready, and one more with its error, if it meets one."""
    with start_module(
        "frcnn.runtime.worker",
        environment={"LOCAL_RANK": str(group.rank), "OMP_NUM_THREADS": str(threads)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the main process
    ) as process:
        try:
            with cast(IO[bytes], process.stdin) as pipe:
                pickle.dump((group, store_file, job), pipe)
            yield cast(IO[bytes], process.stdout)
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_EXIT)
            process.kill()
