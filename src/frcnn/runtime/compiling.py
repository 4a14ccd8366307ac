"""`torch.compile`, for machines that may lack what it needs and compilers that may be wrong."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from frcnn.errors import first_line
from frcnn.runtime import memory
from frcnn.runtime.self_check import Results, SelfCheck, signature
from frcnn.utils.console import log


class Compiled:
    """Calls `run(compiled, ...)`, or `run(function, ...)` once compiling has failed or given a wrong result.

    Each new shape compiles anew and is checked anew, up to torch's limit of eight. Later shapes run eagerly.
    """

    def __init__(self, function: Callable[..., Any], run: Callable[..., Results], check: SelfCheck) -> None:
        self.function = function
        self.run = run
        self.check = check
        # With torch's own random numbers, so that a seed gives the same sample as it does eagerly.
        options: dict[str, Any] = {"fallback_random": True}
        self.compiled: Callable[..., Any] | None = torch.compile(function, dynamic=False, options=options)
        self._trusted: set[Hashable] = set()

    def __call__(self, *tensors: Tensor, **constants: Hashable) -> Results:
        eager = partial(self.run, self.function, *tensors, **constants)
        if self.compiled is None:
            return eager()
        compiled = partial(self.run, self.compiled, *tensors, **constants)
        key = signature(tensors, constants)
        try:
            if key in self._trusted:
                return compiled()
            results, agrees = self.check.compare(eager, compiled, "The compiled network")
        except Exception as error:  # any toolchain fault: the eager function gives the same result
            if memory.ran_out(error):
                raise
            log.warning(f"Could not compile the network, so it runs eagerly: {first_line(error)}")
            self.compiled = None
            return eager()
        if agrees:
            self._trusted.add(key)
        elif agrees is not None:
            self.compiled = None
        return results
