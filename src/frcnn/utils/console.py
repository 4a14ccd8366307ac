"""Messages and progress bars. Both go to standard error, and both obey the `frcnn` logger's level."""

import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from tqdm import tqdm
from tqdm.utils import disp_len


def print_line(text: object, file: TextIO) -> None:
    """Prints above the bars."""
    if sys.stderr.isatty():
        tqdm.write(str(text), file)
    else:
        print(text, file=file)
    file.flush()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_line(self.format(record), sys.stderr)


log = logging.getLogger("frcnn")
log.addHandler(_Handler())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


class _BarAsLines(tqdm):  # type: ignore[type-arg]
    """For a log file, where a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
    """A bar with rate and time left, for work that lasts. Without a terminal, a line every 10 s."""
    bar, interval = (tqdm, 0.2) if sys.stderr.isatty() else (_BarAsLines, 10)
    options |= {"unit": " images", "leave": False, "delay": 1, "mininterval": interval, "miniters": 0}
    return bar(items, disable=not log.isEnabledFor(logging.INFO), **options)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows as text: the first column aligned left, the others right."""
    cells = [[str(value) for value in row] for row in rows]
    widths = [max(map(disp_len, column)) for column in zip(*cells, strict=True)]  # CJK is twice as wide
    lines = []
    for first, *rest in cells:
        right = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([first + " " * (widths[0] - disp_len(first)), *right]))
    return "\n".join(lines)


def counted(number: int, noun: str) -> str:
    """`1 box`, `2 boxes`."""
    if number != 1:
        noun += "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}"


def listed_images(images: list[str], shown: int = 3) -> str:
    """`5 images (a, b, c, ...)`."""
    more = ", ..." if len(images) > shown else ""
    return f"{counted(len(images), 'image')} ({', '.join(images[:shown])}{more})"
