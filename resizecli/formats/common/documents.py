"""JSON values as typed ones and back. A value of the wrong type is an error that names its field."""

import base64
import binascii
import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_PLAIN = {
    bool: ("true or false", (bool,)),
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
    str: ("text", (str,)),
    NoneType: ("null", (NoneType,)),
}


class FieldError(ValueError):
    """A field of a document is missing or wrong."""


def wrong(field: str, value: Any, wanted: str) -> FieldError:
    shown = json.dumps(value, default=str)
    return FieldError(f"{field} is {shown if len(shown) < 60 else shown[:56] + ' ...'}, not {wanted}")


def typed(value: Any, kind: Any, field: str = "") -> Any:
    """The JSON value as this type. Named tuples and dataclasses come from objects, whose other keys are ignored."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is Annotated:
        value = typed(value, arguments[0], field)
        for limits in arguments[1:]:
            if isinstance(limits, range) and value not in limits:
                raise wrong(field, value, f"from {limits[0]} to {limits[-1]}")
        return value
    if origin in (Union, UnionType):
        errors = []
        for option in arguments:
            try:
                return typed(value, option, field)
            except FieldError as error:
                errors.append(error)
        raise errors[0]
    if origin is Literal:
        if value not in arguments:
            raise wrong(field, value, f"one of {', '.join(map(str, arguments))}")
        return value
    if origin is tuple:
        any_length = arguments[-1] is ...
        if not isinstance(value, list) or not (any_length or len(value) == len(arguments)):
            raise wrong(field, value, "a list" if any_length else f"a list of {len(arguments)}")
        return tuple(typed(item, arguments[0 if any_length else at], f"{field}[{at}]") for at, item in enumerate(value))
    if kind is bytes:
        try:
            return base64.b64decode(typed(value, str, field).encode(), validate=True)
        except (binascii.Error, UnicodeError):
            raise wrong(field, value, "base64") from None
    if kind in _PLAIN:
        wanted, types = _PLAIN[kind]
        if type(value) not in types or (type(value) is int and abs(value) >= 2**64):
            raise wrong(field, value, wanted)
        return value
    if not isinstance(value, dict):
        raise wrong(field or "the document", value, "an object")
    prefix = f"{field}." if field else ""
    if origin is Mapping:
        return {key: typed(item, arguments[1], prefix + key) for key, item in value.items()}
    for name in _required(kind):
        if name not in value:
            raise FieldError(f"{prefix}{name} is missing")
    kinds = kind.__annotations__
    return kind(**{name: typed(value[name], kinds[name], prefix + name) for name in kinds if name in value})


def _required(kind: Any) -> list[str]:
    if is_dataclass(kind):
        return [one.name for one in fields(kind) if one.default is MISSING and one.default_factory is MISSING]
    return [name for name in kind._fields if name not in kind._field_defaults]


def untyped(value: Any) -> Any:
    """The JSON value that `typed` would read. Fields that are None are left out."""
    if hasattr(value, "_asdict"):
        return {name: untyped(item) for name, item in value._asdict().items() if item is not None}
    if isinstance(value, tuple):
        return list(map(untyped, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
