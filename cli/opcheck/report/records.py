"""Frozen records to strict JSON data and back, guided by their annotations."""

import dataclasses
import enum
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_JSON_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class MalformedError(ValueError):
    """The data is not the record that it should be. The message says where."""


def encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if dataclasses.is_dataclass(value):
        data = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"kind": value.kind, **data} if hasattr(value, "kind") else data
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [encode(item) for item in value]
    return encode(value.tolist())  # A numpy scalar or array.


def decode(record: type[T], data: Any, where: str = "") -> T:
    """Keys that the record lacks are passed over, since a later version may add some."""
    return typing.cast(T, _decoder(typing.cast(Any, record))(data, where))


Decoder = Callable[[Any, str], Any]


def _expect(kind: type, data: Any, where: str) -> Any:
    if type(data) is not kind and not (kind is float and type(data) is int):
        raise MalformedError(f"{where or 'the top level'} should be {_JSON_NAMES[kind]}")
    return data


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        item = _decoder(arguments[0])
        return lambda data, where: tuple(
            item(each, f"{where}[{index}]") for index, each in enumerate(_expect(list, data, where))
        )
    if origin is Mapping:
        if not isinstance(arguments[1], type):
            return functools.partial(_expect, dict)  # Of Values, which any JSON data is.
        item = _decoder(arguments[1])
        return lambda data, where: {
            key: item(each, f"{where}.{key}") for key, each in _expect(dict, data, where).items()
        }
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_optional, [a for a in arguments if a is not types.NoneType])
    if issubclass(hint, enum.Enum):
        return functools.partial(_member, hint)
    if dataclasses.is_dataclass(hint):
        return _record_decoder(hint)
    return functools.partial(_expect, hint)


def _optional(choices: list[Any], data: Any, where: str) -> Any:
    if data is not None and len(choices) > 1:
        kind = _expect(dict, data, where).get("kind")
        choices = [choice for choice in choices if choice.kind == kind]
    return _decoder(choices[0])(data, where) if data is not None and choices else None


def _member(members: type[enum.Enum], data: Any, where: str) -> enum.Enum:
    try:
        return members(data)
    except ValueError:
        choices = ", ".join(member.value for member in members)
        raise MalformedError(f"{where} should be one of {choices}") from None


def _record_decoder(record: Any) -> Decoder:
    hints = typing.get_type_hints(record, localns={"Sequence": Sequence, "Mapping": Mapping})
    fields = dataclasses.fields(record)
    decoders = {f.name: _decoder(hints[f.name]) for f in fields}
    required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]

    def decode_record(data: Any, where: str) -> Any:
        _expect(dict, data, where)
        prefix = f"{where}." if where else ""
        for name in required:
            if name not in data:
                raise MalformedError(f"{prefix}{name} is missing")
        return record(
            **{
                name: read(data[name], prefix + name)
                for name, read in decoders.items()
                if name in data
            }
        )

    return decode_record
