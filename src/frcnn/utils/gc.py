"""Keeps Python's garbage collector away from work that makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For importing torch or reading a dataset, whose objects it would go through again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            if not gc.get_freeze_count():  # the two calls make the new objects old without visiting them
                gc.freeze()
                gc.unfreeze()
            gc.enable()
