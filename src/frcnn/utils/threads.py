"""Work done ahead of its use. Threads suffice, because decoding and resizing release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import call

_PIXELS_AT_ONCE = 300_000_000
_MOST_THREADS = 16


def map_ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Generator[Result]:
    """Like `map`, but a few results ahead. Unlike `Executor.map`, memory does not grow with the items."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_one_ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], may_be_early: Callable[[Item], bool]
) -> Iterator[Result]:
    """For large results: only the next is made ahead, and one that may not be early waits for its turn."""

    def start(item: Item) -> Callable[[], Result]:
        if not may_be_early(item):
            return partial(work, item)
        return [work(item)].pop  # hands the result over, and keeps no reference to it

    return map(call, map_ahead(start, items, threads=1, ahead=1))


def decoding_threads(largest_image: int) -> int:
    """For work that only decodes. Each thread holds an image, of up to so many pixels."""
    return max(1, min(_PIXELS_AT_ONCE // largest_image, os.process_cpu_count() or 1, _MOST_THREADS))
