"""numpy, with bfloat16 from ml_dtypes."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import ARRAY_API

ADAPTER = Adapter(
    name="numpy",
    aliases=("np",),
    module="numpy",
    imports="",
    bfloat16=("{x}.astype(ml_dtypes.bfloat16)", "np.asarray(y, np.float32)"),
    namespaces=("np", "np.linalg"),
    correction="ddof={correction}",
    contract=ARRAY_API,
)
