"""PaddlePaddle 2 and 3, in dynamic mode."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import Contract, Defaults, kept, unspecified
from opcheck.guest.dtypes import DType


def _int32_widened(given: DType, defaults: Defaults) -> str:
    return "int64" if given.name == "int32" else given.name


ADAPTER = Adapter(
    name="paddle",
    aliases=("paddlepaddle",),
    module="paddle",
    imports="import paddle",
    tensor="paddle.to_tensor({x})",
    to_numpy="y.numpy()",
    bfloat16=("paddle.to_tensor({x}).astype('bfloat16')", "y.astype('float32').numpy()"),
    keywords=("axis", "keepdim"),
    defaults="paddle.to_tensor(1), paddle.to_tensor(1.0)",
    namespaces=("paddle.nn.functional", "paddle.linalg", "paddle"),
    correction="unbiased={unbiased}",
    contract=Contract(
        "paddle",
        unspecified,
        unspecified,
        {"sum": _int32_widened, "nansum": _int32_widened, "prod": kept, "mean": kept},
        promotes=False,
        weak_scalars=True,
    ),
)
