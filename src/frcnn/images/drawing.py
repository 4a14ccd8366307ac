"""Boxes and captions on images."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from frcnn.utils.arrays import Floats, Ints
from frcnn.utils.console import log

# Ships with the package because servers and notebooks seldom have a font with Chinese, Japanese and Korean.
_OWN_FONT = str(Path(__file__).parent / "fonts" / "wqy-microhei.ttc")
# For other scripts. Pillow looks for these among the fonts of Linux, Windows and macOS.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "FreeSerif.ttf", "tahoma.ttf", "Nirmala.ttf", "Arial Unicode.ttf")

_font = cache(ImageFont.truetype)


Colour = tuple[int, int, int]


class Mark(NamedTuple):
    box: Sequence[float]
    colour: Colour
    caption: str = ""
    below: bool = False  # where the caption goes
    thin: bool = False


def class_colour(label: int) -> Colour:
    """Light enough for black text; steps of the golden ratio keep neighbours far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.618 * label) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: Image.Image, boxes: Floats, labels: Ints, captions: Sequence[str]) -> Image.Image:
    """Draws on `image` itself, and returns it. Earlier captions lie on top."""
    marks = map(Mark, boxes.tolist(), map(class_colour, labels.tolist()), captions)
    # Text follows the image's size, but not so far that it buries small objects.
    object_side = float(np.median((boxes[:, 2:] - boxes[:, :2]).max(1))) if len(boxes) else 0
    text_size = max(11, min(max(image.size) / 52, max(object_side / 3, 28)))
    return draw_marks(image, list(marks), round(text_size))


def draw_marks(image: Image.Image, marks: Sequence[Mark], text_size: int) -> Image.Image:
    pen = ImageDraw.Draw(image)
    for mark in marks[::-1]:
        pen.rectangle(mark.box, outline=mark.colour, width=1 if mark.thin else round(text_size / 7))
    for (x, top, _, bottom), colour, caption, below, _ in marks[::-1]:
        if not caption:
            continue
        caption = " ".join(caption.split())
        font = _font(font_file(caption), text_size)
        width, height = pen.textlength(caption, font) + text_size / 2, 1.3 * text_size
        x = max(0, min(x, image.width - width))
        y = min(bottom, image.height - height) if below else max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + width / 2, y + height / 2), caption, "black", font, anchor="mm")
    return image


def shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


def sheet(tiles: Sequence[Image.Image], columns: int, titles: Sequence[str] = ()) -> Image.Image:
    """Images in a grid, each under its title."""
    margin = 8
    title_height = 26 if titles else 0
    width = max(tile.width for tile in tiles) + margin
    height = max(tile.height for tile in tiles) + margin + title_height
    size = (min(columns, len(tiles)) * width + margin, -(-len(tiles) // columns) * height + margin)
    page = Image.new("RGB", size, "white")
    corners = [(margin + i % columns * width, margin + i // columns * height) for i in range(len(tiles))]
    for tile, (x, y) in zip(tiles, corners, strict=True):
        page.paste(tile, (x, y + title_height))
    for title, corner in zip(titles, corners, strict=False):
        ImageDraw.Draw(page).text(corner, title, "black", _font(font_file(title), 17))
    return page


def font_file(text: str) -> str:
    """A font that has every character of `text`."""
    return _font_with("".join(sorted({char for char in text if not char.isascii()})))


@cache
def _font_with(characters: str) -> str:
    for name in (_OWN_FONT, *_SYSTEM_FONTS):
        with suppress(OSError):
            font = _font(name, 16)
            missing = bytes(font.getmask("\U0010ffff"))
            if all(bytes(font.getmask(char)) != missing for char in characters):
                return str(font.path)
    log.warning(f"No font was found with all of {characters!r}, so images show some of them as blanks")
    return _OWN_FONT
