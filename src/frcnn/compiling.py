"""`torch.compile` for machines that may lack what it needs."""

from collections.abc import Callable
from typing import Any

import torch

from frcnn.console import log
from frcnn.errors import first_line


class CompiledOrEager:
    """Calls `run(compiled, ...)`, or `run(function, ...)` once compiling has failed.

    Each new shape compiles anew, up to torch's limit of eight. Later shapes run eagerly.
    """

    def __init__(self, function: Callable[..., Any], run: Callable[..., Any]) -> None:
        self.function, self.run = function, run
        self.compiled: Callable[..., Any] | None = torch.compile(function, dynamic=False)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self.compiled is not None:
            try:
                return self.run(self.compiled, *args, **keywords)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # any toolchain fault: the eager function gives the same result
                log.warning(f"Could not compile the network, so it runs eagerly: {first_line(error)}")
                self.compiled = None
        return self.run(self.function, *args, **keywords)
