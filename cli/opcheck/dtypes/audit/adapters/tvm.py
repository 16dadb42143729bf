"""Apache TVM: Relax, compiled for LLVM with dynamic shapes, so one model serves every size."""

from opcheck.dtypes.audit.adapters.adapter import Adapter, GraphNode
from opcheck.dtypes.audit.contracts import SAME_DTYPE
from opcheck.dtypes.audit.recipes import Recipe
from opcheck.guest.operations import Form

_MODEL = """\
def compile_model():
    n = [tvm.tirx.Var(f"n{{i}}", "int64") for i in range({rank})]
{variables}
    builder = relax.BlockBuilder()
    with builder.function("main", [{names}]):
        builder.emit_func_output(builder.emit({expression}))
    return relax.VirtualMachine(tvm.compile(builder.get(), target="llvm"), tvm.cpu())


model = compile_model()"""


def _variable(name: str, array: Recipe, is_static: bool) -> str:
    # A scan over three symbolic dimensions takes seconds to compile.
    shape = (
        f"n[-{len(array.shape)}:]"
        if len(array.shape) in (1, 2) and not is_static
        else list(array.shape)
    )
    return f'    {name} = relax.Var("{name}", relax.TensorType({shape}, "{array.dtype}"))'


def _graph(node: GraphNode) -> tuple[str, str]:
    # Symbolic sizes are shared between operands by position, which suits only broadcasting.
    arrays, is_static = node.arrays, node.form is Form.CONTRACTION or node.groups is not None
    model = _MODEL.format(
        rank=max(len(array.shape) for array in arrays.values()),
        variables="\n".join(_variable(name, array, is_static) for name, array in arrays.items()),
        names=", ".join(arrays),
        expression=node.expression.replace("groups", str(node.groups)),
    )
    return f'model["main"]({", ".join(arrays)})', model


ADAPTER = Adapter(
    name="tvm",
    aliases=("apache-tvm",),
    module="tvm",
    imports="import tvm\nfrom tvm import relax",
    tensor="tvm.runtime.tensor({x})",
    to_numpy="y.numpy()",
    bfloat16=("tvm.runtime.tensor({x}.astype(ml_dtypes.bfloat16))", "y.numpy().astype(np.float32)"),
    namespaces=("relax.op", "relax.op.nn"),
    contract=SAME_DTYPE,
    compiles=True,
    takes_numbers=False,
    # Its empty reductions return memory that was never written. glibc can make that repeatable.
    environment={"MALLOC_PERTURB_": "165"},
    graph=_graph,
)
