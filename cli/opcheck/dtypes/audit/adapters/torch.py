"""PyTorch, on the CPU."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import Contract, default_float

ADAPTER = Adapter(
    name="torch",
    aliases=("pytorch",),
    module="torch",
    imports="import torch",
    tensor="torch.from_numpy({x})",
    to_numpy="y.numpy(force=True)",
    bfloat16=("torch.from_numpy({x}).bfloat16()", "y.float().numpy(force=True)"),
    keywords=("dim", "keepdim"),
    defaults="torch.tensor(1), torch.tensor(1.0)",
    namespaces=("torch.nn.functional", "torch", "torch.linalg"),
    correction="correction={correction}",
    # Every integer total is int64, even of unsigned input.
    contract=Contract("torch", lambda given, defaults: "int64", default_float, weak_scalars=True),
)
