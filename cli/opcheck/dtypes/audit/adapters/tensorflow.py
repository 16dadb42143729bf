"""TensorFlow, run eagerly. Its norms are those of tf.keras."""

from dataclasses import replace

from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.contracts import SAME_DTYPE, unspecified

ADAPTER = Adapter(
    name="tensorflow",
    aliases=("tf",),
    module="tensorflow",
    imports="import tensorflow as tf",
    tensor="tf.constant({x})",
    bfloat16=("tf.cast({x}, tf.bfloat16)", "np.asarray(tf.cast(y, tf.float32))"),
    defaults="tf.constant(1), tf.constant(1.0)",
    namespaces=("tf.nn", "tf.math", "tf"),
    contract=replace(
        SAME_DTYPE,
        name="tensorflow",
        # tf.experimental.numpy follows numpy instead.
        exceptions={"nansum": unspecified, "nanmean": unspecified},
        true_division=True,
    ),
)
