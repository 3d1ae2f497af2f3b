"""Builds the models from JSON, by their type hints."""

import base64
import dataclasses
import functools
import json
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from .errors import ConnectionFailed

T = TypeVar("T")


def decode(kind: type[T], text: str | bytes, key: str | None = None) -> T:
    """The `kind` in `text`, or under its `key`. Fields that a newer server adds are ignored."""
    try:
        value = json.loads(text)
        return cast(T, _build(kind, value if key is None else value[key]))
    except (ValueError, KeyError, TypeError) as error:
        raise ConnectionFailed(f"the answer is no {kind.__name__}: {error!r}") from error


def wire_name(field: str) -> str:
    first, *rest = field.split("_")
    return first + "".join(word.capitalize() for word in rest)


@functools.cache
def _fields(kind: Any) -> list[tuple[str, str, Any]]:
    return [(name, wire_name(name), hint) for name, hint in get_type_hints(kind).items()]


def _build(kind: Any, value: Any) -> Any:
    if isinstance(kind, UnionType):
        return None if value is None else _build(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_build(get_args(kind)[0], item) for item in value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _build(hint, value[wire]) for name, wire, hint in _fields(kind)})
    return base64.b64decode(value) if kind is bytes else value
