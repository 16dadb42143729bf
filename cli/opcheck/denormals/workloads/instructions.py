"""Names the kind of each x86 instruction that trapped, and times that kind on this CPU."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import capstone

from opcheck.denormals.ratios import Ratio, severity
from opcheck.denormals.survey.measure import measure
from opcheck.denormals.survey.plan import plan
from opcheck.denormals.workloads.log import Trap
from opcheck.kernels.isas import AVAILABLE

_KINDS = (
    (r"fn?m(add|sub)", "multiply-add", "fma"),
    (r"mul|dpp", "multiply", "mul"),
    (r"div", "divide", "div"),
    (r"sqrt", "square root", "sqrt"),
    (r"h?(add|sub)", "add", "add"),
    (r"cvt", "convert", "convert"),
    (r"min|max|cmp|u?comi", "compare", None),
    (r"scalef", "scale", None),
    (r"get(exp|mant)", "split into exponent and mantissa", None),
)
"""The start of a mnemonic, the name of its kind, and the built-in kernel that times it."""

_DENSITIES = (0.1, 1.0)
_SECONDS_A_KIND = 0.25


@dataclass(frozen=True)
class InstructionKind:
    """Instructions that do the same operation on the same type and vector width."""

    kind: str
    dtype: str
    isa: str
    kernel: str | None

    def __str__(self) -> str:
        return self.kind if self.kernel == "convert" else f"{self.dtype} {self.kind}"


@functools.cache
def classify(code: bytes) -> InstructionKind | None:
    """Of the instruction that `code` starts with. None if capstone does not know it."""
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for _, _, mnemonic, operands in disassembler.disasm_lite(code, 0, 1):
        name = mnemonic.removeprefix("v")
        known = (row[1:] for row in _KINDS if re.match(row[0], name))
        kind, kernel = next(known, (mnemonic, None))
        if kernel == "convert":
            # In either direction, it is nearly always the float32 that is subnormal.
            return InstructionKind(kind, "float32", "scalar", kernel)
        isa = "scalar" if name.endswith(("ss", "sd")) else "sse2"
        # The narrower built-in kernels have no fused instruction.
        if "ymm" in operands or "zmm" in operands or kernel == "fma":
            isa = "avx512" if "zmm" in operands else "avx2"
        return InstructionKind(kind, "float64" if name.endswith("d") else "float32", isa, kernel)
    return None


def kinds_in(traps: Iterable[Trap]) -> list[InstructionKind]:
    """The most common first."""
    counts = Counter(classify(trap.instruction) for trap in traps)
    return [kind for kind, _ in counts.most_common() if kind]


def kinds_to_time(traps: Iterable[Trap]) -> list[InstructionKind]:
    """An addition is also timed where it makes the subnormal, the only case that slows Intel."""
    kinds = kinds_in(traps)
    adds = (kind for kind in kinds if kind.kernel == "add")
    return kinds + [
        replace(add, kind="add (if normal inputs cancel)", kernel="cancel") for add in adds
    ]


def penalty(kind: InstructionKind) -> Ratio | None:
    """Its worst slowdown on subnormals, on this CPU. None if no built-in kernel can time it."""
    if kind.kernel is None or kind.isa not in AVAILABLE:
        return None
    choice = [kind.kernel], [kind.dtype], [kind.isa]
    work = replace(plan(*choice, _DENSITIES, budget=_SECONDS_A_KIND), modes=("ieee",))
    timings = [measure(variant, work) for variant in work.variants]
    if any(timing.unproven for timing in timings):
        return None
    return max((ratio for timing in timings for ratio in timing.ratios.values()), key=severity)
