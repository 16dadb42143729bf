"""MLX."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import Contract, default_float, kept, widened

ADAPTER = Adapter(
    name="mlx",
    module="mlx.core",
    imports="import mlx.core as mx\nfrom mlx import nn",
    tensor="mx.array({x}, mx.{dtype})",
    to_numpy="np.array(y)",
    bfloat16=("mx.array({x}, mx.bfloat16)", "np.array(y.astype(mx.float32))"),
    defaults="mx.array(1), mx.array(1.0)",
    namespaces=("mx", "mx.linalg", "nn"),
    correction="ddof={correction}",
    contract=Contract("mlx", widened, default_float, {"cumsum": kept, "cumprod": kept}),
)
