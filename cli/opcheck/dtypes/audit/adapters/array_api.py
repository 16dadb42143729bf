"""Any importable namespace of the Array API standard."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import ARRAY_API


def namespace(module: str) -> Adapter:
    return Adapter(
        name=module,
        module=module,
        imports=f"import {module} as xp",
        tensor="xp.asarray({x}, dtype=xp.{dtype})",
        to_numpy="(np.from_dlpack(y) if hasattr(y, '__dlpack__') else np.asarray(y))",
        defaults="xp.asarray(1), xp.asarray(1.0)",
        namespaces=("xp", "xp.linalg"),
        dialect="array-api",
        correction="correction={correction}",
        contract=ARRAY_API,
        compiles=module.partition(".")[0] in ("jax", "ndonnx"),
    )
