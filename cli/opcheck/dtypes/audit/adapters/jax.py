"""JAX. It has 64-bit dtypes only where JAX_ENABLE_X64 is set."""

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import Contract, Defaults, kept, widened
from opcheck.guest.dtypes import DType


def _inexact(given: DType, defaults: Defaults) -> str:
    return "float64" if given.bits == 64 else "float32"


ADAPTER = Adapter(
    name="jax",
    module="jax",
    imports="import jax\nimport jax.numpy as jnp",
    # Unlike jnp.asarray, device_put compiles nothing for a new shape.
    tensor="jax.device_put({x})",
    bfloat16=("jax.device_put({x}.astype(jnp.bfloat16))", "np.asarray(y).astype(np.float32)"),
    defaults="jnp.asarray(1), jnp.asarray(1.0)",
    namespaces=("jnp", "jax.nn"),
    correction="ddof={correction}",
    contract=Contract("jax", widened, _inexact, {"cumsum": kept, "cumprod": kept}),
    compiles=True,
)
