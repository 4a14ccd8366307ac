"""Brings images of more than 8 bits to 8, without losing their contrast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.utils.arrays import Pixels

_OUTLIERS = 1e-4  # the share of the values, at each end, that hot and dead pixels may take
_MOST_MEASURED = 1_000_000  # values
_ROWS_AT_ONCE = 512
_SENSOR_WHITES = (255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 1.2  # resampling leaves floats a little outside their range
# From so many of the trained range's spans away, or so many wide, an image is on another scale.
_SPANS_AWAY = 2
_SPANS_WIDE = 8


class PixelRange(NamedTuple):
    """The values that become 0 and 255."""

    black: float
    white: float

    @property
    def span(self) -> float:
        return self.white - self.black

    def eight_bit(self, values: NDArray[Any]) -> Pixels:
        """In bands, since a large image in float32 might not fit in memory. NaN becomes black."""
        result = np.empty(values.shape, np.uint8)
        for top in range(0, len(values), _ROWS_AT_ONCE):
            band = slice(top, top + _ROWS_AT_ONCE)
            levels = (values[band].astype(np.float64) - self.black) * (255 / self.span)
            result[band] = np.nan_to_num(levels).clip(0, 255).round()
        return result

    def original(self, pixels: Pixels) -> NDArray[np.float32]:
        """Values that `eight_bit` turns into these pixels."""
        return (self.black + pixels * (self.span / 255)).astype(np.float32)


def extremes(values: NDArray[Any]) -> PixelRange:
    """The lowest and the highest value, but for outliers."""
    stride = max(1, int((values.size / _MOST_MEASURED) ** 0.5))
    measured: NDArray[np.float64] = values[::stride, ::stride].astype(np.float64).ravel()
    measured = measured[np.abs(measured) < 1e30]  # without NaN, infinity and the marks for missing data
    if not measured.size:
        return PixelRange(0, 0)
    skipped = max(round(_OUTLIERS * measured.size), min(3, measured.size // 1000))
    places = [skipped, measured.size - 1 - skipped]
    low, high = np.partition(measured, places)[places].tolist()
    return PixelRange(low, high) if high > low else PixelRange(float(measured.min()), float(measured.max()))


def range_of_set(images: Sequence[PixelRange]) -> PixelRange | None:
    """One range for all these images' extremes, so that their brightness stays comparable."""
    if not images:
        return None
    lows, highs = np.transpose(images)
    black = float(np.quantile(lows, 0.02, method="lower"))
    white = float(np.quantile(highs, 0.98, method="higher"))
    return _sensible_range(PixelRange(black, white), stretch_below=0.8)


def to_eight_bit(values: NDArray[Any], own: PixelRange, trained_range: PixelRange | None) -> Pixels:
    """By the range that the model was trained with. Without one that fits, by the image's `own` extremes."""
    if trained_range and not _is_on_another_scale(own, values.dtype.kind == "f", trained_range):
        return trained_range.eight_bit(values)
    # NumPy's default integer and a tensor's float hold ordinary photos, however dark.
    if values.dtype == np.int64 and own.black >= 0 and own.white <= 255:
        return PixelRange(0, 255).eight_bit(values)
    if values.dtype.kind == "f" and _is_unit(own) and own.white > 0.1:
        return PixelRange(0, 1).eight_bit(values)
    return _sensible_range(own, stretch_below=0.25).eight_bit(values)


def _sensible_range(own: PixelRange, stretch_below: float) -> PixelRange:
    """A usual range, such as 12 bits, if the values fill that share of it. Else the values' own."""
    whites = (white for white in (1, *_SENSOR_WHITES) if own.white <= _OVERSHOOT * white)
    white = next(whites, max(own.white, 1))
    if own.span == 0:
        return PixelRange(min(0, own.black), white)
    # Only floats overshoot: 300 in whole numbers is of 10 bits, and must not be cut off at 255.
    fits = own.black >= (1 - _OVERSHOOT) * white and (own.white <= white or not own.white.is_integer())
    return PixelRange(0, white) if fits and own.span >= stretch_below * white else own


def _is_unit(own: PixelRange) -> bool:
    return own.black >= 1 - _OVERSHOOT and own.white <= _OVERSHOOT


def _is_on_another_scale(own: PixelRange, is_float: bool, trained: PixelRange) -> bool:
    """Such an image would come out all black or all white."""
    if is_float and _is_unit(own) and trained.white > 16:
        return True
    margin = _SPANS_AWAY * trained.span
    lies_far_off = own.black > trained.white + margin or own.white < trained.black - margin
    return own.span > 0 and (lies_far_off or own.span > _SPANS_WIDE * trained.span)
