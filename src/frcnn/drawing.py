"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from frcnn.console import log
from frcnn.structures import Floats, Ints

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow looks for these among the system's fonts: Linux, Windows, macOS; then the same with CJK.
_FONTS = (
    *("DejaVuSans.ttf", "arial.ttf", "Arial.ttf"),
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf"),
    *("msyh.ttc", "malgun.ttf", "Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),
)


def class_colour(label: int) -> tuple[int, int, int]:
    """Light enough for black text; steps of the golden ratio keep neighbours far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.618 * label) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: Image.Image, boxes: Floats, labels: Ints, captions: Sequence[str]) -> Image.Image:
    """Draws on `image` itself, and returns it. Earlier captions lie on top."""
    pen = ImageDraw.Draw(image)
    text_size = max(10, round(max(image.size) / 55))
    rows = list(zip(boxes.tolist(), map(class_colour, labels.tolist()), captions, strict=True))[::-1]
    for box, colour, _ in rows:
        pen.rectangle(box, outline=colour, width=max(1, round(text_size / 7)))
    for (x, y, _, _), colour, caption in rows:
        caption = " ".join(caption.split())
        font = font_for(caption, text_size)
        width, height = pen.textlength(caption, font) + text_size / 2, 1.3 * text_size
        x, y = max(0, min(x, image.width - width)), max(0, y - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x + width / 2, y + height / 2), caption, "black", font, anchor="mm")
    return image


def font_for(text: str, size: int) -> Font:
    return _font(font_file("".join(sorted({char for char in text if not char.isascii()}))), size)


@cache
def font_file(characters: str) -> str | None:
    """The first system font that has these characters; None for Pillow's own, which covers ASCII."""
    if not characters:
        return None
    for name in _FONTS:
        with suppress(OSError):
            font = ImageFont.truetype(name, 16)
            missing = bytes(font.getmask("\U0010ffff"))
            if all(bytes(font.getmask(char)) != missing for char in characters):
                return str(font.path)
    log.warning(f"No installed font has {characters!r}; install Noto Sans CJK to see such names in pictures")
    return None


@cache
def _font(file: str | None, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
