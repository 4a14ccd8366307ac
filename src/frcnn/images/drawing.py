"""Boxes and captions on images."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import compress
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

_LINE_HEIGHT = 1.3
_MOST_COVERED = 0.3  # of an object or a caption, by a caption
_MOST_IN_THE_KEY = 12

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


def draw_boxes(
    image: Image.Image,
    boxes: Floats,
    labels: Ints,
    captions: Sequence[str],
    brief: Sequence[str] | None = None,
    classes: Sequence[str] = (),
) -> Image.Image:
    """Draws on `image` itself, and returns it.

    A caption that would bury an object or an earlier caption gives way to its `brief` form, or to nothing.
    A key names the colours of those `classes` that are left without any.
    """
    # Text follows the image's size, but not so far that it buries small objects.
    object_side = float(np.median((boxes[:, 2:] - boxes[:, :2]).max(1))) if len(boxes) else 0
    text_size = round(max(11, min(max(image.size) / 52, max(object_side / 3, 28))))
    taken = np.vstack([boxes, np.zeros_like(boxes)])  # the objects, and then their captions
    marks = []
    for row, (box, label) in enumerate(zip(boxes.tolist(), labels.tolist(), strict=True)):
        mark = Mark(box, class_colour(label))
        texts = filter(None, [captions[row], brief[row] if brief else ""])
        for wish in (mark._replace(caption=text, below=below) for text in texts for below in (False, True)):
            place = _caption_place(wish, image.size, text_size)
            if not _buries(place, taken):
                mark = wish
                taken[len(boxes) + row] = place
                break
        marks.append(mark)
    draw_marks(image, marks, text_size)
    named = (mark.caption == caption for mark, caption in zip(marks, captions, strict=True))
    unnamed = set(labels.tolist()).difference(compress(labels.tolist(), named))
    if len(classes) > 1:
        _draw_key(image, {label: classes[label] for label in sorted(unnamed)[:_MOST_IN_THE_KEY]}, text_size)
    return image


def _buries(place: Sequence[float], boxes: Floats) -> bool:
    shared = (np.minimum(boxes[:, 2:], place[2:]) - np.maximum(boxes[:, :2], place[:2])).clip(min=0).prod(1)
    return bool((shared > _MOST_COVERED * (boxes[:, 2:] - boxes[:, :2]).prod(1)).any())


def _draw_key(image: Image.Image, names: dict[int, str], text_size: int) -> None:
    for line, (label, name) in enumerate(names.items()):
        top = line * _LINE_HEIGHT * text_size
        _draw_caption(image, Mark((0, top, 0, top), class_colour(label), name, below=True), text_size)


def draw_marks(image: Image.Image, marks: Sequence[Mark], text_size: int) -> Image.Image:
    """Earlier marks lie on top."""
    pen = ImageDraw.Draw(image)
    for mark in marks[::-1]:
        pen.rectangle(mark.box, outline=mark.colour, width=1 if mark.thin else round(text_size / 7))
    for mark in marks[::-1]:
        if mark.caption:
            _draw_caption(image, mark, text_size)
    return image


def _draw_caption(image: Image.Image, mark: Mark, text_size: int) -> None:
    text = " ".join(mark.caption.split())
    x1, y1, x2, y2 = place = _caption_place(mark, image.size, text_size)
    pen = ImageDraw.Draw(image)
    pen.rectangle(place, fill=mark.colour)
    pen.text(((x1 + x2) / 2, (y1 + y2) / 2), text, "black", _font(font_file(text), text_size), anchor="mm")


def _caption_place(mark: Mark, size: tuple[int, int], text_size: int) -> tuple[float, float, float, float]:
    width = _text_width(" ".join(mark.caption.split()), text_size) + text_size / 2
    height = _LINE_HEIGHT * text_size
    left, top, _, bottom = mark.box
    x = max(0, min(left, size[0] - width))
    y = min(bottom, size[1] - height) if mark.below else max(0, top - height)
    return x, y, x + width, y + height


@lru_cache(maxsize=4096)
def _text_width(text: str, text_size: int) -> float:
    return _font(font_file(text), text_size).getlength(text)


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
