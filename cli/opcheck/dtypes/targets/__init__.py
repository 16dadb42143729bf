"""The frameworks that can be audited by name. Each is one file, and one entry here."""

from opcheck.dtypes.targets import jax, mlx, numpy, onnxruntime, paddle, tensorflow, torch, tvm
from opcheck.dtypes.targets.adapter import Target

TARGETS: dict[str, Target] = {
    adapter.TARGET.name: adapter.TARGET
    for adapter in (numpy, torch, jax, tensorflow, paddle, onnxruntime, tvm, mlx)
}
