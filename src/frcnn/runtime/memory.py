"""How much memory there is, and how much a pass needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from frcnn.runtime.distributed import local_world_size

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Only CUDA has its own type of error.
_SIGNS_OF_TOO_LITTLE = ("out of memory", "can't allocate memory", "not enough memory")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    processes = local_world_size()
    free: int = psutil.virtual_memory().available // processes
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(file).read_text()) // processes - psutil.Process().memory_info().rss)
    return free


def ran_out(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS_OF_TOO_LITTLE)


@contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Like `contextlib.suppress`. After the block, the work that failed no longer holds its tensors."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not ran_out(error):
            raise


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Undoes what the block does to these tensors."""
    before = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, values in zip(tensors, before, strict=True):
            tensor.copy_(values)


def bytes_kept_for_backward(forward: Callable[[], object], model: nn.Module) -> int:
    """Without the weights and their rounded copies, which do not grow with the batch."""
    weights = {tuple(sorted(parameter.shape)) for parameter in model.parameters()}
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        if tuple(sorted(tensor.shape)) not in weights:  # sorted, for some are transposed
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(kept.values())
