"""One translation unit's functions and globals."""

import functools
import re
from collections.abc import Collection

from opcheck.sizes.ir.control import Control
from opcheck.sizes.ir.debug import Debug, IntegerType, unescape
from opcheck.sizes.ir.instructions import Body
from opcheck.sizes.ir.parser import NAME, parse_body, split_list, typed_operands, width
from opcheck.sizes.ir.symbols import canonical

_SYMBOL = re.compile(rf"@{NAME}")
_GLOBAL = re.compile(rf"^(@{NAME}) = (.*)$", re.MULTILINE)
_ORIGIN = re.compile(r"file: (!\d+)(?:, line: (\d+))?")
_CALLED = re.compile(rf"(@{NAME})\(")
_DESCRIPTOR = re.compile(r"i16 0, i16 (\d+), \[\d+ x i8\] c\"'([^']*)'")
_DECLARATION = re.compile(rf"\ndeclare [^@\n]*(@{NAME})\(.*")
_GROUP = re.compile(r"\)[\w ]* (#\d+)")
_ATTRIBUTES = re.compile(r"\nattributes (#\d+) = (.*)")
_ASSERTS = ("@_assert", "@_wassert")
"""They never return, though their declarations do not say so."""
_FLOATS = ("half", "bfloat", "float", "double", "x86_fp80", "fp128")
_POINTER_BITS = re.compile(r'^target datalayout = ".*-p:(\d+):', re.MULTILINE)


class Function:
    def __init__(self, module: "Module", header: str, start: int, end: int) -> None:
        self.module = module
        self._header, self._start, self._end = header, start, end
        symbol = _SYMBOL.search(header)
        assert symbol is not None
        self.symbol = symbol[0]
        result = header[: symbol.start()].rstrip().rpartition(" ")[2]
        self.bits = width(result)
        """Of the result."""
        self.computes_floats = result in _FLOATS or result.endswith(">")
        self.internal = header.startswith(("define internal", "define private"))
        self.is_exported = not self.internal and not header.startswith("define linkonce")
        self._parameters_at = symbol.end() + 1
        self.subprogram = header.partition(" !dbg ")[2].partition(" ")[0]
        origin = _ORIGIN.search(module.debug.raw(self.subprogram)) if self.subprogram else None
        self.path = module.debug.file(origin[1]) if origin else ""
        self.line = int(origin[2] or 0) if origin else 0

    @property
    def text(self) -> str:
        return self.module.text[self._start : self._end]

    @functools.cached_property
    def line_count(self) -> int:
        return self.module.text.count("\n", self._start, self._end)

    def mentions(self, text: str) -> bool:
        return self.module.text.find(text, self._start, self._end) >= 0

    @functools.cached_property
    def name(self) -> str:
        """As the source has it."""
        return self.module.debug.qualified_name(self.subprogram)

    @functools.cached_property
    def is_instantiation(self) -> bool:
        debug = self.module.debug
        fields = debug.fields(self.subprogram)
        return "templateParams" in fields or "<" in debug.name(fields.get("scope", ""))

    @functools.cached_property
    def is_lambda(self) -> bool:
        debug = self.module.debug
        scope = debug.fields(self.subprogram).get("scope", "")
        return debug.name(self.subprogram).startswith("operator()") and not debug.name(scope)

    @functools.cached_property
    def is_hidden_member(self) -> bool:
        """Whether it is a private or protected method, or one that the compiler made."""
        debug = self.module.debug
        declaration = debug.fields(self.subprogram).get("declaration", "")
        return bool(declaration) and not debug.is_public(declaration)

    @functools.cached_property
    def parameters(self) -> list[tuple[str, int]]:
        parts = [part for part in split_list(self._header[self._parameters_at :]) if part != "..."]
        return list(zip(*typed_operands(parts), strict=True))

    @functools.cached_property
    def callees(self) -> list["Function"]:
        symbols = dict.fromkeys(_CALLED.findall(self.module.text, self._start, self._end))
        return [self.module.functions[s] for s in symbols if s in self.module.functions]

    @functools.cached_property
    def can_return(self) -> bool:
        return self.mentions("\n  ret ")

    @functools.cached_property
    def body(self) -> Body:
        return parse_body(self.text, self.module.never_returns)

    @functools.cached_property
    def control(self) -> Control:
        return Control(self.body)

    def release(self) -> None:
        """Free the parsed body. It is parsed again if it is needed."""
        self.__dict__.pop("body", None)
        self.__dict__.pop("control", None)


class Module:
    def __init__(self, text: str, endings: Collection[str] = ()) -> None:
        """`endings` are the function pointers, and functions of other files, that never return."""
        self.text = text
        # The name of a static pointer goes on to say which unit it is in.
        self._endings = {name.partition(" ")[0] if name[0] == "@" else name for name in endings}
        self._metadata_at = max(text.rfind("\n!llvm.module.flags"), 0)
        self.debug = Debug(text[self._metadata_at :])
        layout = _POINTER_BITS.search(text, 0, 10_000)
        self.pointer_bits = int(layout[1]) if layout else 64
        self.functions: dict[str, Function] = {}
        self._tables: dict[tuple[str, int], tuple[int, int] | None] = {}
        start = text.find("\ndefine ")
        self._code_at = start if start >= 0 else self._metadata_at
        while start >= 0:
            opening = text.index("\n", start + 1)
            end = text.index("\n}\n", opening)
            function = Function(self, text[start + 1 : opening], opening, end)
            self.functions[function.symbol] = function
            start = text.find("\ndefine ", end)

    @functools.cached_property
    def is_cxx(self) -> bool:
        return self.text.find("language: DW_LANG_C_plus_plus", self._metadata_at) >= 0

    @functools.cached_property
    def globals(self) -> dict[str, str]:
        """The text of each definition."""
        return dict(_GLOBAL.findall(self.text, 0, self._code_at))

    @functools.cached_property
    def declarations(self) -> dict[str, str]:
        """The line that declares each function whose body is elsewhere."""
        lines = _DECLARATION.finditer(self.text, 0, self._metadata_at)
        return {found[1]: found[0] for found in lines}

    def attributes(self, line: str) -> str:
        """The attribute group that a declaration refers to."""
        group = _GROUP.search(line)
        return self._attribute_groups.get(group[1], "") if group else ""

    @functools.cached_property
    def _attribute_groups(self) -> dict[str, str]:
        start = self.text.rfind("\nattributes #0 ", 0, self._metadata_at)
        return dict(_ATTRIBUTES.findall(self.text, max(start, 0), self._metadata_at))

    def never_returns(self, symbol: str) -> bool:
        if function := self.functions.get(symbol):
            return not function.can_return
        return symbol in _ASSERTS or (bool(self._endings) and canonical(symbol) in self._endings)

    def has_function(self, symbol: str) -> bool:
        return symbol in self.functions or symbol in self.declarations

    def table_range(self, symbol: str, bits: int) -> tuple[int, int] | None:
        """The least and greatest integer of one width in a constant global."""
        if (symbol, bits) not in self._tables:
            text = self.globals.get(symbol, "")
            found = re.findall(rf"\bi{bits} (-?\d+)", text) if "constant " in text else []
            numbers = [0, *map(int, found)]
            self._tables[symbol, bits] = (min(numbers), max(numbers)) if found else None
        return self._tables[symbol, bits]

    def conversion(self, record: str) -> tuple[IntegerType, IntegerType] | None:
        """The source and destination types in one of the sanitizer's records."""
        types = [
            IntegerType(unescape(found[2]), signed=int(found[1]) % 2 == 1)
            for symbol in _SYMBOL.findall(self.globals.get(record, ""))
            if (found := _DESCRIPTOR.search(self.globals.get(symbol, "")))
        ]
        return (types[0], types[1]) if len(types) == 2 else None
