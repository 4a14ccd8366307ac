"""The sizes that images take on their way to the network. All pairs are width and height."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

Sizing = Callable[[int, int], tuple[int, int]]  # from an image's size to a new one

COARSEST_STRIDE = 32
PADDING_GREY = 114


class FixedShape(NamedTuple):
    """Of the input of an export that takes batches."""

    batch: int
    width: int
    height: int


def padded_side(side: float) -> int:
    """The next length that every pyramid stride divides."""
    return int(-(-side // COARSEST_STRIDE)) * COARSEST_STRIDE


def padded_size(sizes: Iterable[tuple[int, ...]]) -> tuple[int, int]:
    """The padded size that holds images of all these sizes."""
    width, height = (padded_side(max(sides)) for sides in zip(*sizes, strict=True))
    return width, height


def fitted_size(
    width: float, height: float, long_side: int, short_side: int | None = None, floor: bool = False
) -> tuple[int, int]:
    """The size at the largest scale that keeps both sides within their limits."""
    scale = min(long_side / max(width, height), (short_side or long_side) / min(width, height))
    across, down = (max(1, int(side * scale) if floor else round(side * scale)) for side in (width, height))
    return across, down
