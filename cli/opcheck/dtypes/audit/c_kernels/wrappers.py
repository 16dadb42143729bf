"""The Python source that calls a C kernel through cffi."""

from opcheck.dtypes.audit.c_kernels.building import GETTER
from opcheck.dtypes.audit.c_kernels.forms import KernelForm
from opcheck.dtypes.audit.c_kernels.prototypes import CType, Prototype
from opcheck.dtypes.audit.c_kernels.roles import ZEROS, SignatureError
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.dtypes import FLOATS, NUMBERS
from opcheck.guest.operations import Form

FILLER = 77
_HELPERS = f'''\
def padded(values, margin=256):
    """An aligned, flat copy with a margin, so that an overrun has the same effect every time."""
    flat = np.full(values.size + margin + 64, {FILLER}, values.dtype)
    flat = flat[-flat.ctypes.data % 64 // flat.itemsize :]
    flat[: values.size] = values.reshape(-1)
    return flat, ffi.cast("void *", flat.ctypes.data)


class Overrun(Exception):
    pass


def unpadded(buffer, like):
    if past := np.count_nonzero(buffer[0][like.size :] != {FILLER}):
        raise Overrun(f"{{past}} too many written")
    return buffer[0][: like.size].reshape(like.shape)
'''
_VECTOR = ["if {x}.ndim != 1:", '    raise ValueError("the kernel takes vectors")', "axis = 0"]
_ROWS = ["axis = x.ndim - 1"]
_ANY_AXIS = ["if axis is None:", "    x, axis = x.reshape(-1), 0", "axis = range(x.ndim)[axis]"]

_BY_COLUMNS = """

def kernel(a, b):
    return np.stack([once(a, column[:, None])[:, 0] for column in b.T], 1)"""
_AS_SQUARES = """

def kernel(a, b):
    side = max(*a.shape, *b.shape)
    squares = (np.pad(x, [(0, side - size) for size in x.shape]) for x in (a, b))
    return once(*squares)[: a.shape[0], : b.shape[1]]"""


def _c_name(name: str, ctype: CType) -> str:
    if ctype.pointer:
        return "void *"
    if ctype.dtype == "bool8":
        return "bool"
    if ctype.dtype not in NUMBERS:
        raise SignatureError(
            name, "only pointers, integers and floats of up to 64 bits can be passed"
        )
    if NUMBERS[ctype.dtype].is_half:
        # cffi lacks 16-bit floats. One is returned in the low bits of a double's register.
        return "double"
    return {"float32": "float", "float64": "double"}.get(ctype.dtype, f"{ctype.dtype}_t")


def _numpy_type(dtype: str | None) -> str:
    return "ml_dtypes.bfloat16" if dtype == "bfloat16" else f"np.{dtype}"


def loader_source(name: str, prototype: Prototype, *, is_built: bool) -> str:
    """Defines `compiled`, given the path in `library`."""
    returns = "void" if prototype.returns == CType(None) else _c_name(name, prototype.returns)
    types = ", ".join(_c_name(name, ctype) for _, ctype in prototype.parameters)
    symbol = prototype.symbol or name
    declaration, function = f"{returns} {symbol}({types})", f'getattr(opened, "{symbol}")'
    if is_built:
        declaration = f"void *{GETTER}(void)"
        function = f'ffi.cast("{returns} (*)({types})", opened.{GETTER}())'
    return (
        f'import cffi\n\nffi = cffi.FFI()\nffi.cdef("{declaration};")\n'
        f"opened = ffi.dlopen(library)\ncompiled = {function}"
    )


def _sizes(form: KernelForm, op: OperationSpec, dtype: str) -> list[str]:
    """Checks the operands, and sets each size and the result's `shape`."""
    x, roles = form.inputs[0], form.arguments
    if op.name == "matmul":
        lines = ["(m, k), n = a.shape, b.shape[1]", "shape = m, n"]
        return lines + [f"{form.transposed} = {form.transposed}.T"] * bool(form.transposed)
    split = _ANY_AXIS if "inner" in roles else _ROWS if "outer" in roles else _VECTOR
    lines = [line.format(x=x) for line in split] + [f"n = {x}.shape[axis]"]
    if "b" in roles:
        lines.append(
            f"if np.shape(b) != a.shape or not a.dtype == b.dtype == {_numpy_type(dtype)}:"
        )
        lines.append(f'    raise TypeError("the kernel takes two {dtype} vectors")')
    if "outer" in roles:
        lines.append(
            "outer, inner = int(np.prod(x.shape[:axis])), int(np.prod(x.shape[axis + 1 :]))"
        )
    is_reduced = op.form in (Form.REDUCTION, Form.CONTRACTION)
    return [*lines, f"shape = {x}.shape" + f"[:axis] + {x}.shape[axis + 1 :]" * is_reduced]


def _call(form: KernelForm, op: OperationSpec, dtype: str) -> list[str]:
    prototype, roles, x = form.prototype, form.arguments, form.inputs[0]
    arrays, returns = [*form.inputs, *["y"] * ("y" in roles)], prototype.returns
    lines = []
    if "y" in roles:
        element = _numpy_type(prototype.parameters[roles.index("y")][1].holds(dtype))
        # A product is often added to its result, which the caller has cleared.
        lines.append(
            f"y = np.full(shape, {0 if op.form is Form.CONTRACTION else FILLER}, {element})"
        )
    # With its sizes in another order, a kernel reaches this far.
    margin = ", 256 + 4 * min(n, 128) ** 2" * ("outer" in roles)
    margin += ", 256 + min(max(m, k, n), 192) ** 2" * (op.name == "matmul")
    lines += [f"{role}_buffer = padded({role}{margin})" for role in arrays]
    values = ", ".join(f"{role}_buffer[1]" if role in arrays else role for role in roles)
    if ZEROS in roles:
        size = "max(m, n)" if op.name == "matmul" else f"{x}.size"
        lines.append(f"zeros = lambda: ffi.new('double[]', {size} + 256)")
    lines.append(f"returned = compiled({values})")

    is_returned = "y" not in roles and op.form in (Form.REDUCTION, Form.CONTRACTION)
    result = "y" if "y" in roles or is_returned else x
    for role in (each for each in form.inputs if each != result):
        if not prototype.parameters[roles.index(role)][1].const:
            lines.append(f"{role}[...] = unpadded({role}_buffer, {role})  # in case it was changed")
    if is_returned:
        stored, meant = _numpy_type(returns.dtype), _numpy_type(returns.holds(dtype))
        if returns.dtype in FLOATS and FLOATS[returns.dtype].is_half:
            return [*lines, f"return np.array([returned]).view({meant})[0]"]
        return [*lines, f"return np.array(returned, {stored}).view({meant})"]
    if form.failure:
        lines += [f"if {form.failure}:", '    raise ValueError(f"status {returned}")']
    value = f"unpadded({result}_buffer, {result})"
    if form.finish:
        value = f"({value}.astype(float) {form.finish} returned).astype({result}.dtype)"
    return [*lines, f"return {value}"]


def wrapper_source(form: KernelForm, op: OperationSpec, dtype: str) -> str:
    """Defines `kernel`, which takes and returns numpy arrays."""
    header, outer = form.template.replace("{", "").replace("}", ""), ""
    if op.name == "matmul" and not {"m", "n"} <= set(form.arguments):
        header, outer = "once(a, b)", _BY_COLUMNS if "m" in form.arguments else _AS_SQUARES
    body = "".join(f"\n    {line}" for line in _sizes(form, op, dtype) + _call(form, op, dtype))
    imports = "import ml_dtypes\n\n\n" * ("ml_dtypes" in body)
    return f"{imports}{_HELPERS}\n\ndef {header}:{body}\n{outer}".rstrip()
