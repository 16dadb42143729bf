"""One translation unit under analysis: which code is the user's, and what its names refer to."""

import fnmatch
import functools
import re
from collections.abc import Callable, Sequence

from opcheck.sizes.dataflow.executions import Activation, Callee
from opcheck.sizes.dataflow.inlining import Inlining
from opcheck.sizes.dataflow.library import CallRole, library_call
from opcheck.sizes.dataflow.reference_match import ReferenceMatch
from opcheck.sizes.dataflow.values import Member, global_in
from opcheck.sizes.ir import symbols, types
from opcheck.sizes.ir.instructions import Instruction, IrAddress
from opcheck.sizes.ir.module import Function, Module
from opcheck.sizes.project.languages import is_header
from opcheck.sizes.summaries import FieldSummary, Sink, Slot, SlotKind, TermKind

_LIBRARY_TYPE = re.compile(r"(?:std|Eigen|c10|pybind11|absl)::")
_STANDARD = ("@_ZNSt", "@_ZNKSt", "@_ZSt")


class TranslationUnit:
    def __init__(
        self,
        module: Module,
        reference: Module | None,
        is_own: Callable[[str], bool],
        allocators: Sequence[str],
        *,
        has_reference: bool,
    ) -> None:
        """`has_reference` is said of the target, even if this file does not compile for it."""
        self.module = module
        self.is_own = functools.cache(is_own)
        self.has_reference = has_reference
        self.match = ReferenceMatch(module, reference)
        self.inlining = Inlining(self.is_own)
        self.own = [f for f in module.functions.values() if f.path and self.is_own(f.path)]
        self.fields: dict[Slot, FieldSummary] = {}
        self.written_parameters: dict[Function, frozenset[int] | None] = {}
        self.library_sinks: dict[tuple[Function, int], Sink | None] = {}
        """What was learnt by executing functions for the sake of their callers."""
        self.largest: dict[tuple[Slot, TermKind], int] = {}
        """The largest constant, and unknown value, that each slot has been assigned."""
        self._allocators = allocators
        self._callees: dict[str, Callee] = {}
        self._members: dict[tuple[str, str, bool], Member | None] = {}

    def owner(self, symbol: str) -> str:
        """The name of a function or global in slots. Two static ones may share a symbol."""
        if function := self.module.functions.get(symbol):
            return f"{symbol} {function.path}" if function.internal else symbols.canonical(symbol)
        definition = self.module.globals.get(global_in(symbol), "")
        is_static = definition.startswith(("internal", "private"))
        return f"{symbol} {self._identity}" if is_static else symbols.canonical(symbol)

    @functools.cached_property
    def _identity(self) -> str:
        """Tells this unit from the others."""
        return self.module.text.partition("\n")[0] + str(len(self.module.text))

    @functools.cached_property
    def hooks(self) -> set[Function]:
        """The user's functions that std's templates call, such as an allocator's.

        Constructors are not among them: make_unique and emplace only pass the user's values on.
        """
        functions = self.module.functions.values()
        standard = (f for f in functions if f.symbol.startswith(_STANDARD))
        called = {callee for function in standard for callee in function.callees}
        return {
            f for f in called.intersection(self.own) if not self.callee(f.symbol).is_constructor
        }

    def callee(self, symbol: str) -> Callee:
        if symbol not in self._callees:
            self._callees[symbol] = self._describe(symbol)
        return self._callees[symbol]

    def _describe(self, symbol: str) -> Callee:
        module, name = self.module, symbols.qualified_name(symbol)
        is_generic = name.startswith("__tg_")  # <tgmath.h> has overloads even in C.
        name = name.removeprefix("__tg_")
        function, subprogram = module.functions.get(symbol), types.subprogram_of(module, symbol)
        path = module.debug.path(subprogram)
        # A C name is the library's unless the project defines it. A qualified name cannot clash.
        is_defined = function and self.is_own(path) and "::" not in name
        known = None if is_defined else library_call(name, symbol)
        is_overload = symbol.startswith("@_Z") and "::" not in name and "operator" not in name
        if is_overload and not is_generic:
            known = None
        role = known.role if known else None
        if self.is_allocator(name) or "allocsize" in module.attributes(
            module.declarations.get(symbol, "")
        ):
            role = CallRole.ALLOCATES
        # A body that is marked nodebug has no lines to report, so it counts as a library's.
        is_foreign = known or function or _LIBRARY_TYPE.match(name)
        return Callee(
            self.owner(symbol),
            function.name if function and path and not is_generic else _shown(name),
            function,
            role,
            known.buffer if known else 0,
            is_library=not self.is_own(path) if path else bool(is_foreign),
            read_only=self._read_only(symbol, subprogram),
        )

    def is_allocator(self, name: str) -> bool:
        """Whether --allocator names it, with or without its namespace and class."""
        return any(
            fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"*::{pattern}")
            for pattern in self._allocators
        )

    def _read_only(self, symbol: str, subprogram: str) -> frozenset[int] | None:
        debug = self.module.debug
        if not subprogram:
            if not symbol.startswith("@_Z"):
                return frozenset()
            this = {0} if symbol.startswith("@_ZNK") else set()
            if not symbols.takes_only_constants(symbol):
                return frozenset(this)
            return None if this or not symbol.startswith("@_ZN") else frozenset(range(1, 32))
        parameters = debug.signature(subprogram)[1:]
        pointees = [debug.inner(node, "pointer", "reference") for node in parameters]
        writable = {i for i, node in enumerate(pointees) if node and not debug.is_const(node)}
        if not writable and "null" not in parameters:
            return None
        return frozenset(range(len(parameters) - ("null" in parameters))) - writable

    def member(self, frame: Activation, address: IrAddress) -> Member | None:
        """The field that `address` selects."""
        key = (address.type_name, address.operands[2], frame.is_own)
        if key not in self._members:
            self._members[key] = self._find_member(frame, address)
        return self._members[key]

    def _find_member(self, frame: Activation, address: IrAddress) -> Member | None:
        debug, record = self.module.debug, symbols.record_name(address.type_name)
        if not address.operands[2].isdigit():
            return None
        slot = Slot(SlotKind.FIELD, record, int(address.operands[2]))
        if _LIBRARY_TYPE.match(record):
            return Member(slot, "", is_own=False, holds_record=False)
        if not frame.is_own:
            return None
        if address.type_name.startswith("%class.anon"):
            # Closure types are numbered afresh in each module.
            slot = Slot(SlotKind.FIELD, f"{address.type_name} {self._identity}", slot.position)
            self.fields[slot] = FieldSummary("a lambda's capture", "", is_public=False)
            return Member(slot, "a lambda", is_own=True, holds_record=False, is_capture=True)
        node = types.member_at(debug, address)
        name, path = types.member_name(debug, node), debug.path(node)
        name = name or address.name[1:].rstrip("0123456789")
        if record.endswith("anon"):
            slot = Slot(SlotKind.FIELD, f"{path}:{debug.position(node)[0]} {name}")
            name = "::".join(filter(None, (types.named_record_around(debug, node), name)))
        else:
            name = f"{record.rpartition('::')[2]}::{name}"
            slot = slot._replace(owner=record_owner(record, path))
        is_public = debug.is_public(node) if node else "struct." in address.type_name
        self.fields[slot] = FieldSummary(name, path, is_public)
        kind = debug.bare(debug.fields(node).get("baseType", ""))
        inner = debug.bare(debug.inner(kind, "pointer", "reference") or kind)
        is_container = "<" in debug.name(inner) and not self.is_own(debug.path(inner))
        element = debug.inner(kind, "array")
        is_number = types.is_number_union(debug, element or kind)
        return Member(
            slot,
            name,
            is_own=True,
            holds_record=debug.is_record(inner) and not is_container and not is_number,
            is_array=element is not None,
            holds_data=types.is_data_pointer(debug, kind),
            is_pointer=debug.inner(element or kind, "pointer", "reference") is not None,
        )

    def twin_function(self, frame: Activation) -> Function | None:
        """The function that runs in place of `frame` on the reference target."""
        function = frame.function
        if frame.caller and frame.call and (not frame.is_own or function.is_instantiation):
            outer = self.twin_function(frame.caller)
            twin = outer and self.match.callee(frame.caller.function, outer, frame.call)
            if twin and (twin.path, twin.line) == (function.path, function.line):
                return twin
        return self.match.function(function) if frame.is_own or not frame.caller else None

    def twin(self, frame: Activation, instruction: Instruction) -> Instruction | None:
        twin = self.twin_function(frame)
        return self.match.instruction(frame.function, twin, instruction) if twin else None


def record_owner(record: str, path: str) -> str:
    """A struct's name in slots. If a source file defines it, another file may reuse the name."""
    return f"{record}@{path}" if path and not is_header(path) else record


def _shown(name: str) -> str:
    """As the code spells it. glibc's headers rename scanf and its kin."""
    return re.sub(r"^__isoc\d+_", "", "::".join(name.split("::")[-2:]))
