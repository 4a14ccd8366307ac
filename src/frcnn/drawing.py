"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from frcnn.console import log
from frcnn.structures import Floats, Ints

# Ships with the package because servers and notebooks seldom have a font with Chinese, Japanese and Korean.
_OWN_FONT = str(Path(__file__).parent / "fonts" / "wqy-microhei.ttc")
# For other scripts. Pillow looks for these among the fonts of Linux, Windows and macOS.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "FreeSerif.ttf", "tahoma.ttf", "Nirmala.ttf", "Arial Unicode.ttf")

_font = cache(ImageFont.truetype)


def class_colour(label: int) -> tuple[int, int, int]:
    """Light enough for black text; steps of the golden ratio keep neighbours far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.618 * label) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: Image.Image, boxes: Floats, labels: Ints, captions: Sequence[str]) -> Image.Image:
    """Draws on `image` itself, and returns it. Earlier captions lie on top."""
    pen = ImageDraw.Draw(image)
    text_size = max(11, round(max(image.size) / 52))
    rows = list(zip(boxes.tolist(), map(class_colour, labels.tolist()), captions, strict=True))[::-1]
    for box, colour, _ in rows:
        pen.rectangle(box, outline=colour, width=round(text_size / 7))
    for (x, y, _, _), colour, caption in rows:
        caption = " ".join(caption.split())
        font = _font(font_file(caption), text_size)
        width, height = pen.textlength(caption, font) + text_size / 2, 1.3 * text_size
        x, y = max(0, min(x, image.width - width)), max(0, y - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + width / 2, y + height / 2), caption, "black", font, anchor="mm")
    return image


def sheet(tiles: Sequence[Image.Image], columns: int, titles: Sequence[str] = ()) -> Image.Image:
    """Pictures in a grid, each under its title."""
    margin, title_height = 8, 26 if titles else 0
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
    log.warning(f"No font was found with all of {characters!r}, so pictures show some of them as blanks")
    return _OWN_FONT
