"""The source type of a register, worked out from the debug information of variables and fields."""

from opcheck.sizes.ir.debug import Debug, IntegerType
from opcheck.sizes.ir.instructions import ARITHMETIC, IrAddress, IrCall, IrCast
from opcheck.sizes.ir.module import Function, Module
from opcheck.sizes.ir.symbols import record_name

_MAX_DEPTH = 8


def member_at(debug: Debug, address: IrAddress) -> str:
    """The debug node of the field that `address` selects, or "" if there is none.

    clang names the register after the field, and appends digits to make it unique.
    """
    owner, register = record_name(address.type_name).rpartition("::")[2], address.name[1:]
    names = (
        register[:end] for end in range(len(register), len(register.rstrip("0123456789")) - 1, -1)
    )
    found = [
        member
        for name in names
        for member in debug.named(name)
        if debug.fields(member).get("tag") == "DW_TAG_member"
        and _is_called(debug, debug.fields(member).get("scope", ""), owner)
    ]

    def distance(member: str) -> int:
        siblings = debug.members(debug.fields(member)["scope"])
        return abs(siblings.index(member) - int(address.operands[2])) if member in siblings else 99

    return min(found, key=distance) if len(found) > 1 else next(iter(found), "")


def member_name(debug: Debug, member: str) -> str:
    """An anonymous union goes by the name of its first member."""
    if not member or debug.name(member):
        return debug.name(member)
    return debug.name(next(iter(debug.members(debug.fields(member).get("baseType", ""))), ""))


def named_record_around(debug: Debug, member: str) -> str:
    """The innermost struct with a name that holds a field of an anonymous one; or else ""."""
    scope = debug.fields(member).get("scope", "")
    while debug.is_record(scope) and not debug.name(scope):
        scope = debug.fields(scope).get("scope", "")
    return debug.name(scope).partition("<")[0] if debug.is_record(scope) else ""


def _is_called(debug: Debug, record: str, name: str) -> bool:
    if own := debug.name(record):
        return own.partition("<")[0] == name
    return name == "anon" or any(debug.bare(alias) == record for alias in debug.named(name))


def subprogram_of(module: Module, symbol: str) -> str:
    """The debug node of a function. Only C has one for a function that is merely declared."""
    if function := module.functions.get(symbol):
        return function.subprogram
    return module.declarations.get(symbol, "").partition(" !dbg ")[2].partition(" ")[0]


def pointee_of(function: Function, pointer: str, depth: int = _MAX_DEPTH) -> str | None:
    """The type of the object at `pointer`: "null" for void, and None if it is not known."""
    body, module = function.body, function.module
    debug = module.debug
    if pointer in body.variables:
        return debug.fields(body.variables[pointer]).get("type")
    if " !dbg " in (text := module.globals.get(pointer, "")):
        variable = debug.fields(text.rpartition(" !dbg ")[2].partition(",")[0]).get("var", "")
        return debug.fields(variable).get("type")
    source = body.definitions.get(pointer)
    if not depth or source is None or source.op == "alloca":
        return None
    if not isinstance(source, IrAddress):
        holder = type_of(function, pointer, depth - 1)
        return holder and debug.inner(holder, "pointer", "reference")
    if source.is_field:
        return debug.fields(member_at(debug, source)).get("baseType")
    whole = pointee_of(function, source.operands[0], depth - 1)
    return whole and (debug.inner(whole, "array") or whole)


def type_of(function: Function, operand: str, depth: int = _MAX_DEPTH) -> str | None:
    """Of a parameter, a loaded value or a call's result."""
    source, module = function.body.definitions.get(operand), function.module
    if source is None:
        # clang stores each parameter at once. One that is a field of a struct goes into that field.
        store = next((u for u in function.body.users.get(operand, ()) if u.op == "store"), None)
        is_stored = store is not None and store.operands[0] == operand
        return pointee_of(function, store.operands[1], 1) if store and is_stored else None
    if isinstance(source, IrCall):
        return next(iter(module.debug.signature(subprogram_of(module, source.callee))), None)
    return pointee_of(function, source.operands[0], depth) if source.op == "load" else None


def integer_of(function: Function, operand: str, depth: int = 4) -> IntegerType | None:
    """Arithmetic takes the type of its first operand that has one."""
    source = function.body.definitions.get(operand)
    if isinstance(source, IrCast):
        recorded = function.module.conversion(source.record)
        return recorded[1] if recorded else None
    if source and (source.op in ARITHMETIC or source.op == "phi"):
        found = (integer_of(function, text, depth - 1) for text in source.operands if depth)
        return next(filter(None, found), None)
    return function.module.debug.integer(type_of(function, operand) or "")


def points_at_data(function: Function, pointer: str) -> bool:
    """Whether it points at bytes or numbers, as opposed to a struct such as a context or handle."""
    pointee = pointee_of(function, pointer)
    return pointee is not None and not function.module.debug.is_record(pointee)


def points_at_record(function: Function, pointer: str) -> bool:
    return function.module.debug.is_record(pointee_of(function, pointer) or "")


def points_at_constant(function: Function, pointer: str) -> bool:
    return function.module.debug.is_const(pointee_of(function, pointer) or "")


def is_data_pointer(debug: Debug, node: str) -> bool:
    """Whether the type points at floats, void, or integers that are neither text nor sizes."""
    if debug.inner(node, "union") is not None:  # A tensor may have a pointer for each dtype.
        kinds = _member_types(debug, node)
        are_pointers = all(debug.inner(kind, "pointer") for kind in kinds)
        return are_pointers and any(is_data_pointer(debug, kind) for kind in kinds)
    if (pointee := debug.inner(node, "pointer")) is None:
        return False
    pointee = debug.bare(pointee)
    if debug.integer(pointee):
        return debug.bytes(pointee) < 4 and debug.name(pointee) != "char"
    return pointee == "null" or debug.fields(pointee).get("encoding") == "DW_ATE_float"


def is_number_union(debug: Debug, node: str) -> bool:
    """Its members share one address, so together they count as one number."""
    if debug.inner(node, "union") is None:
        return False
    return all("encoding" in debug.fields(debug.bare(kind)) for kind in _member_types(debug, node))


def has_pointers(debug: Debug, record: str) -> bool:
    return any(debug.inner(kind, "pointer") for kind in _member_types(debug, record))


def _member_types(debug: Debug, record: str) -> list[str]:
    return [debug.fields(each).get("baseType", "") for each in debug.members(debug.bare(record))]


def is_callback(function: Function, parameter: str) -> bool:
    debug = function.module.debug
    pointee = debug.inner(type_of(function, parameter) or "", "pointer") or ""
    return "types" in debug.fields(debug.bare(pointee))


def variable_name(function: Function, operand: str) -> str:
    """The variable that `operand` is the value or the address of, or ""."""
    body = function.body
    while (source := body.definitions.get(operand)) and isinstance(source, IrCast):
        operand = source.operands[0]
    address = source.operands[0] if source and source.op == "load" else operand
    return function.module.debug.name(body.variables.get(address, ""))
