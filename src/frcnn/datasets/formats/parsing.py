"""Library parsers and writers, with errors that name the file."""

import csv
import json
import os
import re
import stat
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from frcnn.errors import FrcnnError, first_line

MOST_BYTES = {"JSON": 8000 * 10**6, "XML": 1000 * 10**6, "text": 2000 * 10**6, "YAML": 5 * 10**6}


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns what a malformed file raises in a reader into one line."""
    try:
        yield
    except UnicodeError:
        raise FrcnnError(f"{path}: the text is not UTF-8; save the file with that encoding") from None
    except json.JSONDecodeError as error:
        raise FrcnnError(f"{path}: not valid JSON: {error}") from None
    except ET.ParseError as error:
        raise FrcnnError(f"{path}: not valid XML, or not in the encoding that it declares: {error}") from None
    except MemoryError:
        raise FrcnnError(f"{path}: it does not fit in memory") from None
    except KeyError as error:
        raise FrcnnError(f"{path}: an entry has no {error}") from None
    except (TypeError, AttributeError) as error:
        raise FrcnnError(f"{path}: an entry is of the wrong type: {first_line(error)}") from None
    except (OSError, ValueError, LookupError, ArithmeticError, RecursionError, csv.Error) as error:
        raise FrcnnError(f"{path}: {first_line(error)}") from None


def within_limit(path: str, kind: str) -> str:
    """For use inside `reading`."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # a pipe or a device never ends
        raise ValueError("not a regular file")
    if status.st_size > MOST_BYTES[kind]:
        raise ValueError(f"it is over {MOST_BYTES[kind] // 10**6:,} MB, the limit for {kind} files")
    return path


def read_lines(path: str) -> list[str]:
    with reading(path), open(within_limit(path, "text"), encoding="utf-8-sig") as file:
        return file.read().split("\n")


def read_json(path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    with reading(path), open(within_limit(path, "JSON"), "rb") as file:
        return json.load(file, object_hook=object_hook)


def read_xml(path: str) -> ET.Element:
    with reading(path), open(within_limit(path, "XML"), "rb") as file:
        content = file.read()
        declared = re.match(rb"""<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", content, re.IGNORECASE)
        if declared:  # the parser itself knows no encoding of several bytes a character, such as GB2312
            content = content.decode(declared[1].decode()).encode().partition(b"?>")[2]
        if b"<!ENTITY" in content.replace(b"\0", b""):  # without the zeros of UTF-16
            raise ValueError("it declares XML entities, which can expand hugely or read other files")
        return ET.fromstring(content)


def head(path: str, length: int) -> str:
    """The start of a file, for recognising it. Only its ASCII is kept."""
    with reading(path), open(within_limit(path, "JSON"), "rb") as file:
        return file.read(length).decode("ascii", "ignore").replace("\0", "")


def element(tag: str, attributes: Mapping[str, object] | None = None, /, **children: object) -> ET.Element:
    made = ET.Element(tag, {name: str(value) for name, value in (attributes or {}).items()})
    for name, value in children.items():
        ET.SubElement(made, name).text = str(value)
    return made


def write_xml(root: ET.Element, path: Path) -> None:
    ET.indent(root)
    ET.ElementTree(root).write(path, "utf-8")


def write_lines(texts: Iterable[str], path: Path) -> None:
    path.write_text("".join(" ".join(text.splitlines()) + "\n" for text in texts), "utf-8")


def number(text: str | None, what: str) -> float:
    """A number as typed, with a decimal point or a decimal comma."""
    try:
        return float(text or "")
    except ValueError:
        text = (text or "").strip()
    if not text:
        raise ValueError(f"{what} is missing")
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"{what} is {text!r}, where the comma may mark decimals or thousands; write it without"
        )
    if not re.fullmatch(r"-?\d*,\d+", text):
        raise ValueError(f"{what} is {text!r}, which is not a number")
    return float(text.replace(",", "."))


def numbers_at(entry: Mapping[str, Any], *keys: str) -> list[float]:
    return [number(str(entry[key]), key) for key in keys]


def four_numbers(box: Any) -> list[float]:
    with suppress(TypeError, ValueError):
        if not isinstance(box, str) and len(box) == 4:
            return list(map(float, box))
    raise ValueError(f"the bbox {box!r:.60} is not four numbers")


def name_text(value: object) -> str:
    """A class name, which JSON may hold as a number."""
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"a class is called {value!r:.40}, which is not a name")
    return str(value)


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """The image size that a label file gives. The image itself decides, so a bad one is no error."""
    try:
        return number(str(width), "width"), number(str(height), "height")
    except ValueError:
        return None
