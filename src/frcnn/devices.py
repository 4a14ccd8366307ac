"""What the hardware can do."""

import ctypes
import platform
from functools import cache
from typing import NamedTuple

import torch

from frcnn.errors import FrcnnError


class Hardware(NamedTuple):
    device: torch.device
    dtype: torch.dtype  # of convolutions and linear layers; geometry is always float32

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def choose_hardware(device: str | int | None, precision: str | None) -> Hardware:
    chosen = _choose_device(device)
    return Hardware(chosen, torch.float32 if precision == "float32" else _fastest_dtype(chosen))


def _choose_device(name: str | int | None) -> torch.device:
    """`cpu`, `cuda`, `cuda:1`, `1` or `mps`. With no name, a CUDA GPU if there is one."""
    text = ("cuda" if torch.cuda.is_available() else "cpu") if name is None else str(name).strip().lower()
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
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled, cache_enabled=False)


def loader_threads(device: torch.device) -> int:
    """Threads for decoding. On a CPU the network needs most of the cores."""
    cores = torch.get_num_threads()
    return max(1, min(cores // 8 if device.type == "cpu" else cores, 16))


@cache
def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. By default each big tensor is fresh pages: a tenth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
