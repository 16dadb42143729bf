"""Converts dataclasses and named tuples to strict JSON data and back, guided by their annotations.

Reports, baselines, the size cache and worker messages all use it. Where a union has several
dataclasses, each names itself in a `kind: ClassVar[str]`.
"""

import dataclasses
import enum
import functools
import itertools
import math
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

T = TypeVar("T")
Decoder = Callable[[Any], Any]

_SCALARS = {str, int, bool, types.NoneType}
_JSON_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class MalformedError(ValueError):
    """The data does not fit the record. Reads like "findings[2].rule should be a string"."""

    where = ""

    def __str__(self) -> str:
        return f"{self.where.lstrip('.')} {self.args[0]}".lstrip()


def encode(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, tuple):
        end = len(value)
        for default in _last_defaults(type(value)):
            if value[end - 1] != default:
                break
            end -= 1
        return [item if type(item) in _SCALARS else encode(item) for item in value[:end]]
    if isinstance(value, enum.Enum):
        return value._value_
    if (names := _field_names(type(value))) is not None:  # type: ignore[arg-type]
        return {name: encode(getattr(value, name)) for name in names}
    if isinstance(value, str | PathLike):
        return str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, Sequence):
        return [encode(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(encode, value), key=str)
    if isinstance(value, Mapping):
        if all(isinstance(key, str | int | float) for key in value):
            return {str(encode(key)): encode(item) for key, item in value.items()}
        return encode(list(value.items()))  # JSON's keys are strings, so these go as pairs.
    return encode(value.tolist())  # A numpy scalar or array.


@functools.cache
def _last_defaults(record: Any) -> list[Any]:
    """A named tuple's defaults, from its last field back."""
    return list(getattr(record, "_field_defaults", {}).values())[::-1]


@functools.cache
def _field_names(record: Any) -> list[str] | None:
    if not dataclasses.is_dataclass(record):
        return None
    names = [field.name for field in dataclasses.fields(record) if field.init]
    return ["kind", *names] if isinstance(getattr(record, "kind", None), str) else names


def decode(record: type[T], data: Any, where: str = "") -> T:
    """Unknown keys are ignored, since a later version may add some. `where` names `data`."""
    try:
        return typing.cast(T, _decoder(typing.cast(Any, record))(data))
    except MalformedError as error:
        error.where = where + error.where or "the top level"
        raise


def _expect(kind: type, data: Any) -> Any:
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    if kind is float and data in ("inf", "-inf", "nan"):
        return float(data)
    raise MalformedError(f"should be {_JSON_NAMES[kind]}")


def _decode_parts(parts: Iterable[tuple[Any, Decoder, Any]]) -> dict[Any, Any]:
    """Decode each (key or index, decoder, data), and add the key to an error's position."""
    decoded = {}
    for key, decoder, data in parts:
        try:
            decoded[key] = decoder(data)
        except MalformedError as error:
            error.where = (f".{key}" if isinstance(key, str) else f"[{key}]") + error.where
            raise
    return decoded


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _union_decoder(arguments)
    if origin in (Mapping, dict):
        return _mapping_decoder(*arguments)
    if origin in (tuple, list, Sequence, set, frozenset):
        return _collection_decoder(tuple if origin is Sequence else origin, arguments)
    if hint in _JSON_NAMES:
        return functools.partial(_expect, hint)
    if hint is Any or not isinstance(hint, type):
        return lambda data: data
    if issubclass(hint, enum.Enum):
        return functools.partial(_decode_member, hint)
    if issubclass(hint, PathLike):
        return lambda data: hint(_expect(str, data))  # type: ignore[call-arg]
    return functools.partial(_decode_row if issubclass(hint, tuple) else _decode_record, hint)


def _collection_decoder(collection: Any, hints: tuple[Any, ...]) -> Decoder:
    decoders = [_decoder(hint) for hint in hints if hint is not ...]
    is_fixed = len(decoders) > 1

    def decode_collection(data: Any) -> Any:
        if data == [] and not is_fixed:
            return collection()
        if len(_expect(list, data)) != len(decoders) and is_fixed:
            raise MalformedError(f"should have {len(decoders)} items")
        parts = zip(itertools.count(), itertools.cycle(decoders), data)
        return collection(_decode_parts(parts).values())

    return decode_collection


def _mapping_decoder(key_hint: Any, value_hint: Any) -> Decoder:
    key = functools.partial(_parse, key_hint) if key_hint in (int, float) else _decoder(key_hint)
    value, pairs = _decoder(value_hint), _decoder(list[tuple[key_hint, value_hint]])

    def decode_mapping(data: Any) -> Any:
        if type(data) is list and key_hint is not str:
            return dict(pairs(data))
        return _decode_parts((key(k), value, v) for k, v in _expect(dict, data).items())

    return decode_mapping


def _parse(number: type, key: str) -> Any:
    try:
        return number(key)
    except ValueError:
        raise MalformedError("should have numbers as keys") from None


def _union_decoder(hints: tuple[Any, ...]) -> Decoder:
    if {Sequence, Mapping} <= set(map(typing.get_origin, hints)):
        return lambda data: data  # Any JSON data, such as a finding's evidence.
    scalars = {hint for hint in hints if hint in _SCALARS}
    others = [hint for hint in hints if hint not in scalars] or list(scalars - {types.NoneType})
    if len(others) > 1 and not scalars.issuperset(others):
        kinds = {record.kind: record for record in others}
        return functools.partial(_decode_by_kind, kinds, scalars)
    other = _decoder(others[0])
    return lambda data: data if type(data) in scalars else other(data)


def _decode_by_kind(kinds: dict[str, type], scalars: set[type], data: Any) -> Any:
    if type(data) in scalars:
        return data
    record = kinds.get(str(_expect(dict, data).get("kind")))
    if record is None and types.NoneType not in scalars:
        raise MalformedError(f"should have a kind of {', '.join(kinds)}")
    return record and _decode_record(record, data)  # A later version's kind reads as None.


def _decode_member(members: type[enum.Enum], data: Any) -> enum.Enum:
    try:
        return members(data)
    except ValueError:
        choices = ", ".join(str(member.value) for member in members)
        raise MalformedError(f"should be one of {choices}") from None


def _decode_row(record: Any, data: Any) -> Any:
    """A named tuple goes as a plain list, without the defaults at its end."""
    columns = _column_decoders(record)
    if type(data) is not list or not 0 <= len(columns) - len(data) <= len(record._field_defaults):
        raise MalformedError(f"should be a list of {len(columns)} items")
    pairs = zip(columns, data, strict=False)
    return record(*[x if type(x) in plain else decoder(x) for (plain, decoder), x in pairs])


@functools.cache
def _column_decoders(record: Any) -> list[tuple[set[type], Decoder]]:
    """For each field, the types that need no decoding, and the decoder for the rest."""
    hints = typing.get_type_hints(record).values()
    return [(_SCALARS & {hint, *_alternatives(hint)}, _decoder(hint)) for hint in hints]


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return (
        typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else ()
    )


def _decode_record(record: type, data: Any) -> Any:
    decoders, required = _field_decoders(record)
    _expect(dict, data)
    for name in required:
        if name not in data:
            error = MalformedError("is missing")
            error.where = f".{name}"
            raise error
    return record(**_decode_parts([(k, decoders[k], v) for k, v in data.items() if k in decoders]))


@functools.cache
def _field_decoders(record: Any) -> tuple[dict[str, Decoder], list[str]]:
    """Each field's decoder, and the names that have no default."""
    hints = typing.get_type_hints(record, localns={"Sequence": Sequence, "Mapping": Mapping})
    fields = [field for field in dataclasses.fields(record) if field.init]
    required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
    return {field.name: _decoder(hints[field.name]) for field in fields}, required
