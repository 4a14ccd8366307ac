"""What the hardware can do."""

import ctypes
import os
import platform
from functools import cache
from typing import NamedTuple

import torch

from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import device_names, local_rank, local_world_size


class Hardware(NamedTuple):
    device: torch.device
    dtype: torch.dtype  # of convolutions and linear layers; geometry is always float32

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def choose_hardware(devices: object, precision: str | None) -> Hardware:
    """Of several devices, this process's own."""
    names = device_names(devices) or ["cuda" if torch.cuda.is_available() else "cpu"]
    found = [_find_device(name) for name in names]
    gpus = {device for device in found if device.type == "cuda"}
    if len(found) > max(1, len(gpus)) and any(device.type != "cpu" for device in found):
        raise FrcnnError(f"several devices must be different GPUs, such as 0,1; not {','.join(names)}")
    if names == ["cuda"]:
        found = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    chosen = found[local_rank() % len(found)]
    if chosen.type == "cpu":
        _keep_freed_memory()
    return Hardware(chosen, torch.float32 if precision == "float32" else _fastest_dtype(chosen))


def _find_device(text: str) -> torch.device:
    """`cpu`, `cuda`, `cuda:1`, `1` or `mps`."""
    kind, _, number = (f"cuda:{text}" if text.isdecimal() else text).partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in counts or not (number or "0").isdecimal():
        raise FrcnnError(f"device {text!r} is not one of cpu, cuda, cuda:N, N and mps")
    if int(number or 0) >= counts[kind]:
        raise FrcnnError(f"device {text!r} is not available: PyTorch finds {counts[kind]} of type {kind}")
    return torch.device(kind, int(number or 0)) if kind == "cuda" else torch.device(kind)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        if major >= 8:
            return torch.bfloat16
        return torch.float16 if major == 7 else torch.float32
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled, cache_enabled=False)


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would seed every device, which is too slow for each step."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def loader_threads(device: torch.device) -> int:
    """Threads for decoding. On a CPU the network needs most of the cores."""
    cores = torch.get_num_threads()
    if local_world_size() > 1:  # torchrun allows torch one thread each
        cores = (os.process_cpu_count() or 1) // local_world_size()
    return max(1, min(cores // 8 if device.type == "cpu" else cores, 16))


@cache
def _keep_freed_memory() -> None:
    """Has glibc reuse large blocks. By default each big tensor is fresh pages: a tenth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_max = -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
