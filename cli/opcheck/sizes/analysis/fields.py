"""Fields that only code in sight can set, so that a constructor's check holds in every method."""

import functools

from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.traces import field_at
from opcheck.sizes.analysis.twins import instructions
from opcheck.sizes.analysis.values import Path, Value
from opcheck.sizes.ir.instructions import POINTER


class Fields:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._stores: dict[str, list[tuple[Value, Path]]] = {}

    def stores(self, link: str) -> list[tuple[Value, Path]]:
        """Every value put in the field, with the path on which its setter returns; or nothing."""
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
