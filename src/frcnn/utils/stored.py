"""Dataclasses to JSON and back. A field can be renamed in the code while its key in stored files stays."""

from dataclasses import Field, fields, is_dataclass
from typing import Any, get_origin, get_type_hints

NOT_STORED = {"key": ""}  # for the `metadata` of a field that has a default


def stored_as(key: str) -> dict[str, str]:
    """For a field's `metadata`."""
    return {"key": key}


def to_stored(instance: Any) -> dict[str, Any]:
    content = {}
    for entry in filter(_key, fields(instance)):
        value = getattr(instance, entry.name)
        content[_key(entry)] = to_stored(value) if is_dataclass(value) else value
    return content


def from_stored[Stored](kind: type[Stored], content: dict[str, Any]) -> Stored:
    """A key that `content` lacks takes its field's default. An unknown one raises KeyError."""
    names = {_key(entry): entry.name for entry in fields(kind)}  # type: ignore[arg-type]
    hints = get_type_hints(kind)
    return kind(**{names[key]: _restored(hints[names[key]], value) for key, value in content.items()})


def _key(entry: Field[Any]) -> str:
    return entry.metadata.get("key", entry.name)


def _restored(hint: Any, value: Any) -> Any:
    if isinstance(hint, type) and is_dataclass(hint):
        return from_stored(hint, value)
    return tuple(value) if get_origin(hint) is tuple else value
