"""Reads and rewrites pickles without importing or calling anything that they name.

Each class or function that a pickle names is replaced by a stub, which only stores the arguments
and state that it is given. A stub is pickled again under the original name.
"""

import _compat_pickle
import copyreg
import pickle
import re
import sys
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from typing import IO, Any, ClassVar

_ARRAY = re.compile(r"numpy\._?core\.(multiarray\._reconstruct|numeric\._frombuffer)")
_DATA_CONSTRUCTOR = re.compile(
    rf"{_ARRAY.pattern}|numpy\.(dtype|_?core\.multiarray\.scalar|random\..*)|_codecs\.encode"
    r"|builtins\.(bytearray|bytes|complex|frozenset|getattr|range|set|slice|tuple|type)"
    r"|(collections|datetime|decimal|fractions|pathlib|uuid)\..*|argparse\.Namespace"
    r"|types\.SimpleNamespace|functools\.partial|_?operator\.getitem|re\._compile"
)
_UNNAMED = re.compile(r"_(modules|parameters|buffers|content|val|local_tensor|values)")
"""Attributes of torch modules, OmegaConf nodes and wrapper tensors that add nothing to a name."""


def builds_data(name: str) -> bool:
    """Whether calling `name` makes an object from data that is visible in the pickle.

    That is assumed of any class outside the standard library. Nothing is known about what another
    function returns, so a pickle that calls one may hold weights that a scan cannot see.
    """
    is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return bool(_DATA_CONSTRUCTOR.fullmatch(name)) or (is_class and not is_standard)


class Stub:
    module: ClassVar[str]
    member: ClassVar[str]
    real_name: ClassVar[str]
    unpickler: ClassVar["StubUnpickler"]

    arguments: tuple[Any, ...]
    elements: list[Any]
    """What the pickle appended to it, as to a list."""
    entries: list[tuple[Any, Any]]
    """What the pickle stored in it, as in a dict."""
    state: Any = None
    was_called = False

    def __new__(cls, *arguments: Any) -> "Stub":
        self = super().__new__(cls)
        self.arguments, self.elements, self.entries = arguments, [], []
        return self

    def __init__(self, *arguments: Any) -> None:
        """Runs only if the pickle calls the name. For a plain instance it uses __new__ alone."""
        self.was_called = True
        self.unpickler.calls.append(self)

    def __repr__(self) -> str:
        return f"<{self.real_name}>"

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, element: Any) -> None:
        self.unpickler.containers[self.real_name] = list
        self.elements.append(element)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.unpickler.containers[self.real_name] = OrderedDict
        self.entries.append((key, value))

    def parts(self) -> Iterator[tuple[Any, Any]]:
        for argument in self.arguments:
            yield from ((..., a) for a in (argument if type(argument) is tuple else [argument]))
        yield from enumerate(self.elements)
        yield from _entries(self.entries)
        # A dict with attribute access, such as EasyDict, saves each item as an attribute too.
        items = {key: item for key, item in self.entries if isinstance(key, str)}
        yield from ((k, part) for k, part in attributes(self.state) if items.get(k) is not part)

    def __reduce__(self) -> tuple[Any, ...]:
        rest = self.state, iter(self.elements), iter(self.entries)
        if self.was_called:
            return type(self), self.arguments, *rest
        return vars(copyreg)["__newobj__"], (type(self), *self.arguments), *rest


class ArrayStub(Stub):
    """A numpy array.

    Its state is (version, shape, dtype, order, data). From protocol 5 on, it has no state, and its
    arguments are (data, dtype, shape, order).
    """

    new_data: bytearray | None = None
    """Replaces the data when the stub is pickled."""

    def _dtype_and_data(self) -> tuple[Any, Any]:
        try:
            if self.state:
                return self.state[2], self.state[4]
            return self.arguments[1], self.arguments[0]
        except (TypeError, LookupError):
            return None, None

    @property
    def typestr(self) -> str:
        """Such as "<f4". For a dtype that is not numpy's own, such as "<bfloat16"."""
        dtype = self._dtype_and_data()[0]
        try:
            code = dtype.arguments[0]
            return str(dtype.state[1] + getattr(code, "member", code))
        except (AttributeError, TypeError, LookupError):
            return "unknown"

    def data(self) -> bytes | bytearray:
        """Empty for an array of objects."""
        data = self._dtype_and_data()[1]
        if isinstance(data, Stub) and data.real_name == "_codecs.encode":  # Bytes in protocol 2.
            return str(data.arguments[0]).encode("latin1", "replace")
        if isinstance(data, str):  # Bytes from Python 2.
            return data.encode(self.unpickler.text_encoding, "replace")
        return data if isinstance(data, bytes | bytearray) else b""

    def parts(self) -> Iterator[tuple[Any, Any]]:
        yield ..., self._dtype_and_data()[1]  # A list, in an array of objects.

    def __reduce__(self) -> tuple[Any, ...]:
        if self.new_data is None:
            return super().__reduce__()
        if self.state:
            return type(self), self.arguments, (*self.state[:4], bytes(self.new_data))
        return type(self), (self.new_data, *self.arguments[1:])


class StubUnpickler(pickle._Unpickler):
    """The pure-Python unpickler, since the C one allocates gigabytes for one damaged memo index."""

    def __init__(self, file: IO[bytes], encoding: str = "latin1") -> None:
        super().__init__(file, encoding=encoding)
        self.text_encoding = encoding
        self.classes: dict[str, type[Stub]] = {}
        self.calls: list[Stub] = []
        self.containers: dict[str, type] = {}
        """The names whose instances were filled as a list or as a dict."""

    @property
    def protocol(self) -> int:
        return int(vars(self).get("proto", 0))

    def find_class(self, module: str, name: str) -> type[Stub]:
        renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), renamed)
        if (real_name := f"{module}.{name}") not in self.classes:
            base = ArrayStub if _ARRAY.fullmatch(real_name) else Stub
            names = {"module": module, "member": name, "real_name": real_name}
            self.classes[real_name] = type("Stub", (base,), {**names, "unpickler": self})
        return self.classes[real_name]

    def persistent_load(self, pid: Any) -> None:
        """torch keeps its tensors' data outside the pickle."""


class StubPickler(pickle._Pickler):
    def save_global(self, value: Any, name: str | None = None) -> None:
        pickler: Any = super()
        if isinstance(value, type) and issubclass(value, Stub):
            vars(self)["write"](pickle.GLOBAL + f"{value.module}\n{value.member}\n".encode())
            pickler.memoize(value)
        else:
            pickler.save_global(value, name)


def walk(
    root: Any, with_attributes: tuple[type, ...] = (), stubs: Mapping[int, Stub] = {}
) -> Iterator[tuple[str, Any]]:
    """Every object within `root`, under a dotted name such as "optimizer.state.0.exp_avg".

    `stubs` gives, by id, the stubs to visit in place of some objects.
    """
    pending, seen = [("", root)], set()
    while pending:
        name, value = pending.pop()
        value = stubs.get(id(value), value)
        yield name, value
        if id(value) not in seen and (parts := list(_parts(value, with_attributes))):
            seen.add(id(value))
            prefix = f"{name}." if name else ""
            pending += [(name if k is ... else f"{prefix}{k}", part) for k, part in parts[::-1]]


def _parts(value: Any, with_attributes: tuple[type, ...]) -> Iterator[tuple[Any, Any]]:
    """All that is saved with a value: items, keys and attributes. The key ... adds no name."""
    if isinstance(value, Stub):
        yield from value.parts()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from enumerate(value)
    elif isinstance(value, dict):
        yield from _entries(value.items())
    if isinstance(value, (OrderedDict, *with_attributes)):
        yield from attributes(vars(value))


def _entries(items: Collection[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    yield from items
    yield from (("key", key) for key, _ in items if not isinstance(key, str | int))


def attributes(state: Any) -> Iterator[tuple[Any, Any]]:
    """The parts of an object's state: usually a dict, or a pair of them if it has __slots__."""
    for group in state if type(state) is tuple else [state]:
        for key, part in group.items() if type(group) is dict else [(..., group)]:
            yield ... if _UNNAMED.fullmatch(str(key)) else key, part
