"""JAX. It has 64-bit dtypes only where JAX_ENABLE_X64 is set."""

from opcheck.dtypes.audit.adapters.adapter import INFIX, Adapter, heads_last
from opcheck.dtypes.audit.contracts import Contract, Defaults, kept, widened
from opcheck.guest.dtypes import DType

_SAME_NAME = ("sum", "mean", "prod", "cumsum", "cumprod", "min", "max", "nansum", "nanmean")


def _inexact(given: DType, defaults: Defaults) -> str:
    return "float64" if given.bits == 64 else "float32"


ADAPTER = Adapter(
    name="jax",
    module="jax",
    imports="import jax\nimport jax.numpy as jnp",
    version="jax.__version__",
    # Unlike jnp.asarray, device_put compiles nothing for a new shape.
    tensor="jax.device_put({x})",
    to_numpy="np.asarray(y)",
    bfloat16=("jax.device_put({x}.astype(jnp.bfloat16))", "np.asarray(y).astype(np.float32)"),
    defaults="jnp.asarray(1), jnp.asarray(1.0)",
    operations={
        **{name: f"jnp.{name}(x{{along}})" for name in _SAME_NAME},
        "var": "jnp.var(x{along}, ddof={correction})",
        "std": "jnp.std(x{along}, ddof={correction})",
        "softmax": "jax.nn.softmax(x{along})",
        "logsumexp": "jax.nn.logsumexp(x{along})",
        "norm": "jnp.linalg.vector_norm(x{along})",
        "layer_norm": "jax.nn.standardize(x, epsilon={eps})",
        "log_softmax": "jax.nn.log_softmax(x{along})",
        "dot": "jnp.dot(a, b)",
        "matmul": "a @ b",
        # Without jit, each of its twenty steps is compiled on its own.
        "attention": heads_last("jax.jit(jax.nn.dot_product_attention)({})", "{}.swapaxes(1, 2)"),
        **INFIX,
    },
    contract=Contract("jax", widened, _inexact, {"cumsum": kept, "cumprod": kept}),
    compiles=True,
)
