"""Memory whose every value is in sight: private fields, captured variables and constant tables."""

import functools
import re

from opcheck.sizes.analysis import intervals
from opcheck.sizes.analysis.memory import root_of
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.traces import CAPTURE, field_at
from opcheck.sizes.analysis.twins import instructions
from opcheck.sizes.analysis.values import Path, Value
from opcheck.sizes.ir.instructions import NAME, POINTER

_GLOBAL = re.compile(rf"@{NAME}")


class Fields:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._stores: dict[str, list[tuple[Value, Path]]] = {}
        self._tables: dict[tuple[str, int], intervals.Interval] = {}

    def table(self, load: Value) -> intervals.Interval:
        """What is read from a constant table is one of the numbers in it."""
        root = root_of(load.detail)
        if root.op != "global" or not (symbol := _GLOBAL.search(root.detail)):
            return intervals.full(load.bits)
        if (symbol[0], load.bits) not in self._tables:
            text = self._program.module.globals.get(symbol[0], "")
            numbers = [int(n) for n in re.findall(rf"\bi{load.bits} (-?\d+)", text)]
            is_known = numbers and "constant " in text
            bounds = (min(0, *numbers), max(0, *numbers)) if is_known else intervals.full(load.bits)
            self._tables[symbol[0], load.bits] = bounds
        return self._tables[symbol[0], load.bits]

    def stores(self, link: str) -> list[tuple[Value, Path]]:
        """Every value put in the field, with the path on which its setter returns; or nothing."""
        if link.startswith(CAPTURE):
            return self._program.captures.get(link, [])
        if link not in self._stores:
            found = self._program.stores.get(link, [])
            is_sealed = bool(found) and self._is_sealed(found[0][0]) and link not in self._escaping
            self._stores[link] = [(v, f.exit) for _, v, f in found if f.exit and is_sealed]
        return self._stores[link]

    def _is_sealed(self, name: str) -> bool:
        """Whether it is private, and the class's constructors and mutators are all defined here."""
        debug = self._program.module.debug
        owner, _, member = name.rpartition("::")
        classes = self._classes.get(owner, set())
        for node in classes:
            is_class = debug.fields(node)["tag"] == "DW_TAG_class_type"
            for element in debug.items(debug.fields(node).get("elements", "")):
                fields = debug.fields(element)
                if debug.name(element) == member:
                    flags = fields.get("flags", "")
                    is_open = "Public" in flags or "Protected" in flags
                    if is_open or not (is_class or "Private" in flags):
                        return False
                elif "DISubprogram" in debug.raw(element) and self._may_set_unseen(element):
                    return False
        return bool(classes)

    def _may_set_unseen(self, method: str) -> bool:
        debug = self._program.module.debug
        text = debug.raw(method)
        harmless = ('linkageName: "_ZNK', 'name: "~', "Deleted", "Artificial", 'name: "operator="')
        return method not in self._defined and not any(mark in text for mark in harmless)

    @functools.cached_property
    def _defined(self) -> set[str]:
        debug = self._program.module.debug
        return {debug.fields(f.subprogram).get("declaration", "") for f in self._program.own}

    @functools.cached_property
    def _classes(self) -> dict[str, set[str]]:
        debug = self._program.module.debug
        classes: dict[str, set[str]] = {}
        for scope in (debug.fields(method).get("scope", "") for method in self._defined):
            if "elements" in debug.fields(scope):
                classes.setdefault(debug.name(scope).partition("<")[0], set()).add(scope)
        return classes

    @functools.cached_property
    def _escaping(self) -> set[str]:
        """Links of the fields whose address is handed out."""
        escaping = set()
        for function in self._program.own:
            for instruction in instructions(function):
                if instruction.op in ("call", "ret", "store", "phi"):
                    count = 1 if instruction.op == "store" else len(instruction.operands)
                    for operand, bits in zip(
                        instruction.operands[:count], instruction.widths, strict=False
                    ):
                        if bits == POINTER and (field := field_at(function, operand)):
                            escaping.add(field[1])
        return escaping
