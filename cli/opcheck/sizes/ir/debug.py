"""Debug metadata: source positions, and types under the names that the source gives them."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

_FIELD = re.compile(r'(\w+): ("[^"]*"|!DIExpression\([^)]*\)|[^,)]+)')
_POSITION = re.compile(r"line: (\d+)(?:, column: (\d+))?")
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_MEMBER = re.compile(r"DW_TAG_(?:member|inheritance)")
_WIDTH_NAME = re.compile(
    r"u?int\d+_t|(_*s?size_t|size_type|_*ptrdiff_t|difference_type|u?intptr_t|(?:unsigned )?long)"
)
_SUGAR = frozenset(
    f"DW_TAG_{tag}" for tag in ("typedef", "const_type", "volatile_type", "restrict_type")
)
_RECORDS = frozenset(f"DW_TAG_{tag}_type" for tag in ("structure", "class", "union"))
_NUMBERED = re.compile(r"^!0 = ", re.MULTILINE)


@dataclass(frozen=True)
class IntegerType:
    name: str
    signed: bool | None
    """None where the debug information does not say."""
    pointer_sized: bool = False
    """It is long, size_t or one of their kin."""


def unescape(text: str) -> str:
    """The text of an IR string literal, in which LLVM writes other bytes as \\XX."""
    if "\\" not in text:
        return text
    raw = _ESCAPE.sub(
        lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode("latin-1")
    )
    return os.fsdecode(raw)


class Debug:
    """Nodes are named as in the IR, such as "!12"."""

    def __init__(self, text: str) -> None:
        first = _NUMBERED.search(text)
        # LLVM prints the nodes in order, one a line, so a node's number is its index.
        self._lines = text[first.start() :].split("\n") if first else []
        self._fields: dict[str, dict[str, str]] = {"": {}, "null": {}}
        self._paths: dict[str, str] = {}

    def raw(self, node: str) -> str:
        return self._lines[int(node[1:])]

    def fields(self, node: str) -> dict[str, str]:
        if node not in self._fields:
            self._fields[node] = dict(_FIELD.findall(self.raw(node)))
        return self._fields[node]

    def name(self, node: str) -> str:
        return unescape(self.fields(node).get("name", "").strip('"'))

    def items(self, node: str) -> list[str]:
        if not node.startswith("!"):
            return []
        inside = self.raw(node).partition("{")[2].rstrip("}")
        return inside.split(", ") if inside else []

    def containing(self, marker: str) -> Iterator[str]:
        return (f"!{index}" for index, line in enumerate(self._lines) if marker in line)

    def position(self, location: str) -> tuple[int, int]:
        """The line and the column, in bytes; 0 where there is none."""
        found = _POSITION.search(self.raw(location)) if location else None
        return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

    def path(self, node: str) -> str:
        """The file that a location, scope or type lies in."""
        fields = self.fields(node)
        if "file" in fields:
            return self.file(fields["file"])
        return self.path(fields["scope"]) if "scope" in fields else ""

    def file(self, node: str) -> str:
        if node not in self._paths:
            fields = self.fields(node)
            parts = (unescape(fields.get(key, "").strip('"')) for key in ("directory", "filename"))
            self._paths[node] = os.path.realpath(os.path.join(*parts))
        return self._paths[node]

    def qualified_name(self, node: str) -> str:
        """With its class but no template arguments, so that instantiations share a name."""
        name = self.name(node)
        if not name.startswith("operator"):
            name = name.partition("<")[0]
        scope = self.fields(node).get("scope", "")
        if not scope.startswith("!") or "DICompositeType" not in self.raw(scope):
            return name
        if owner := self.name(scope).partition("<")[0]:
            return f"{owner}::{name}"
        while scope.startswith("!") and "DISubprogram" not in self.raw(scope):
            scope = self.fields(scope).get("scope", "")
        return self.qualified_name(scope) if scope.startswith("!") else name

    def signature(self, subprogram: str) -> list[str]:
        """The types of the result and then of the parameters."""
        return self.items(self.fields(self.fields(subprogram).get("type", "")).get("types", ""))

    def is_public(self, member: str) -> bool:
        """Whether code outside its class can use a field or method that the user wrote."""
        fields = self.fields(member)
        flags = fields.get("flags", "")
        if any(flag in flags for flag in ("Private", "Protected", "Artificial")):
            return False
        is_class = self.fields(fields.get("scope", "")).get("tag") == "DW_TAG_class_type"
        return "Public" in flags or not is_class

    def integer(self, node: str) -> IntegerType | None:
        """The integer that a type is, refers to, or holds an array of."""
        names: list[str] = []
        while fields := self.fields(node):
            if "encoding" in fields:
                if "signed" not in fields["encoding"]:
                    return None
                names.append(self.name(node))
                sized = next(filter(None, map(_WIDTH_NAME.fullmatch, names)), None)
                signed = "unsigned" not in fields["encoding"]
                return IntegerType(names[0], signed, pointer_sized=bool(sized and sized[1]))
            if fields.get("tag") == "DW_TAG_typedef":
                names.append(self.name(node))
            elif fields.get("tag") in ("DW_TAG_pointer_type", "DW_TAG_array_type"):
                names = []
            node = fields.get("baseType", "")
        return None

    def bare(self, node: str) -> str:
        """A type without its typedefs and qualifiers."""
        while self.fields(node).get("tag") in _SUGAR:
            node = self.fields(node).get("baseType", "")
        return node

    def is_record(self, node: str) -> bool:
        return self.fields(self.bare(node)).get("tag") in _RECORDS

    def is_const(self, node: str) -> bool:
        while (tag := self.fields(node).get("tag")) in _SUGAR:
            if tag == "DW_TAG_const_type":
                return True
            node = self.fields(node).get("baseType", "")
        return False

    def inner(self, node: str, *kinds: str) -> str | None:
        """What a type of one of the `kinds`, such as "pointer" or "array", leads to."""
        fields = self.fields(self.bare(node))
        is_match = any(kind in fields.get("tag", "") for kind in kinds)
        return fields.get("baseType", "") if is_match else None

    def bytes(self, node: str, key: str = "size") -> int:
        bits = self.fields(node).get(key, "0")
        return int(bits) // 8 if bits.isdigit() else 0

    def members(self, record: str) -> list[str]:
        """Its base classes and non-static fields."""
        elements = self.items(self.fields(record).get("elements", ""))
        return [e for e in elements if _MEMBER.search(self.raw(e)) and "Static" not in self.raw(e)]

    def named(self, name: str) -> list[str]:
        """Every typedef, template parameter and field called `name`."""
        return self._declarations.get(name, [])

    def integers_named(self, name: str) -> set[IntegerType]:
        declared = map(self.fields, self.named(name))
        found = (self.integer(f.get("baseType", f.get("type", ""))) for f in declared)
        return {integer for integer in found if integer}

    @functools.cached_property
    def _declarations(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for index, line in enumerate(self._lines):
            if "typedef, " in line or "_member, " in line or "TemplateTypeP" in line:
                name = line.partition('name: "')[2].partition('"')[0]
                named.setdefault(name, []).append(f"!{index}")
        return named
