"""What the far side says crosses as JSON, and is held to the type that was expected."""

import dataclasses
import json
import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from nnkit.runtime.proxy.frames import Damaged

_fields = cache(get_type_hints)


def decode(header: bytes) -> Any:
    try:
        return json.loads(header)
    except (ValueError, RecursionError):
        raise Damaged("a message is not JSON") from None


def typed(kind: Any, value: Any) -> Any:
    """The value as an instance of this annotation. Only classes that the annotation names are ever made."""
    if kind is Any or (kind in (str, bool, NoneType) and type(value) is kind):
        return value
    if type(value) is int and kind in (int, float) and abs(value) < 2**63:
        return kind(value)
    if type(value) is float and kind is float and not math.isnan(value):
        return value
    if kind is Hashable:
        return tuple(value) if type(value) is list and all(type(item) is str for item in value) else json.dumps(value)
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        for part in parts:
            with suppress(Damaged):
                return typed(part, value)
    elif type(value) is list and origin is tuple:
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(parts) == len(value):
            return tuple(map(typed, parts, value))
    elif type(value) is list and origin in (list, Sequence):
        return [typed(parts[0], item) for item in value]
    elif type(value) is dict and origin in (dict, Mapping):
        return {key: typed(parts[1], item) for key, item in value.items()}
    elif type(value) is dict and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields(kind)
        return kind(**{name: typed(part, value.get(name)) for name, part in fields.items()})
    raise Damaged(f"a {type(value).__name__} came in place of a {getattr(kind, '__name__', kind)}")
