"""Says why a unit that does not compile cannot be judged."""

import os
import re
from collections.abc import Callable

from opcheck.report import display_path
from opcheck.sizes import toolchain
from opcheck.sizes.clang.compiler import Compiled
from opcheck.sizes.clang.diagnostics import Diagnostic
from opcheck.sizes.clang.outcome import MissingHeader, Outcome
from opcheck.sizes.summaries import Place
from opcheck.sizes.targets import Target

IsOwn = Callable[[str], bool]

_INTRINSICS = (
    (r"arm_(?:neon|acle|fp16|bf16|vector_types)\.h", ("arm",), "Arm: check it with --arch armv7"),
    (r"\w*intrin\.h|cpuid\.h", ("i386", "x86_64"), "x86: check it with --arch x86"),
    (r"wasm_simd128\.h", ("wasm",), "WebAssembly: check it with --arch emscripten"),
    (r"arm_s[vm]e\.h|altivec\.h|msa\.h|la?sxintrin\.h", (), "another architecture"),
)
"""Each header, the triples that can compile it, and what code that includes it is written for."""


def blocking_error(own: Compiled, reference: Compiled, is_own: IsOwn) -> Diagnostic | None:
    """The error to give as the cause, or None if the errors may be build breaks."""
    if missing := next((error for error in own.errors if error.missing_header), None):
        return missing
    first = own.errors[0]
    if reference.ir is None:
        return next(iter(reference.errors), first)
    # A library that is installed here was configured for this host.
    is_bundled = first.place and toolchain.is_bundled(first.place.path)
    return None if is_bundled or first.own_place(is_own) else first


def foreign_architecture(own: Compiled, target: Target) -> str:
    """What the unit is written for, if it includes intrinsics that `target` cannot have."""
    for place in filter(None, (error.place for error in own.errors[:3])):
        for pattern, triples, name in reversed(_INTRINSICS):
            if toolchain.is_bundled(place.path) and re.fullmatch(
                pattern, os.path.basename(place.path)
            ):
                return "" if target.triple.startswith(triples) else name
    return ""


def parse_failure(error: Diagnostic, is_own: IsOwn) -> Outcome:
    place = _own_place(error, is_own)
    if name := error.missing_header:
        missing = MissingHeader(name, place)
        return Outcome(failure=f"the header {name} was not found", missing_header=missing)
    if error.place is None:
        return Outcome(failure=f"clang refused it: {error.message}")
    if re.fullmatch(r"module '.*' not found", error.message):
        return Outcome(failure=f"it imports a C++ module, and those are not built: {error.message}")
    advice = "It may need a -D, -I or --std, or -p"
    message = " ".join(error.message.split()).rstrip(".")
    return Outcome(failure=f"it does not parse{_where(error, place)}: {message}. {advice}")


def platform_failure(error: Diagnostic, target: Target, is_own: IsOwn) -> Outcome:
    where = _where(error, _own_place(error, is_own))
    advice = ". For Emscripten, use --arch emscripten" if "wasi" in target.triple else ""
    cause = f"it does not support {target.name}'s platform, whatever the width"
    return Outcome(failure=f"{cause}{where}: {error.message}{advice}")


def configure_failure(probe: str, place: Place, target: Target) -> Outcome:
    return Outcome(
        failure=f"it was configured for 64 bits, and the code under {probe} at "
        f"{display_path(place.path)}:{place.line} does not build. Configure it for {target.name}"
    )


def _own_place(error: Diagnostic, is_own: IsOwn) -> Place | None:
    includers = (place for place in reversed(error.includers) if is_own(place.path))
    places = (error.own_place(is_own), *includers, error.place)
    return next((place for place in places if place and not place.path.startswith("<")), None)


def _where(error: Diagnostic, place: Place | None) -> str:
    if place is None:
        return ""
    inside = f", in {os.path.basename(error.place.path)}" if error.place else ""
    return f" at {display_path(place.path)}:{place.line}" + inside * (error.place != place)
