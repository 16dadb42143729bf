"""Builds a flush-on-load finding."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from opcheck.denormals.libs.packages import Package
from opcheck.denormals.libs.rules import FLUSH_ON_LOAD
from opcheck.denormals.libs.startup import Flush, FlushCause
from opcheck.report import Finding, Key, Location, Origin

_FLAGS = "-ffast-math, -Ofast or -funsafe-math-optimizations"
_FROM_FLAG = (FlushCause.FAST_MATH, FlushCause.LIKELY_FAST_MATH)
_MODE_NAMES = {"ftz": "flush-to-zero", "daz": "denormals-are-zero"}
_RELINK = "remove that flag from the link command. Compiling with it is harmless"
_SCOPE = "flush only in the functions that need it, and restore the mode, as opcheck.h does"


@dataclass(frozen=True)
class Culprit:
    library: Key
    package: Package | None
    modes: Sequence[str]
    flush: Flush | None = None
    """The result of the static analysis, if it found the cause."""
    module: str | None = None
    """The module whose import was seen to change the mode."""
    loaded_by: Sequence[str] = ()
    """The files through which it was loaded, outermost first."""
    location: Location | None = None
    snippet: str | None = None


def import_key(module: str) -> Key:
    return Key(name=f"import {module}")


def _cause(culprit: Culprit) -> str:
    if culprit.location:
        return "this line, or something that it calls, sets the mode and leaves it set"
    if (flush := culprit.flush) is None:
        return "its start-up code sets the mode; no constructor from -ffast-math was found"
    calls = " -> ".join(flush.chain)
    return {
        FlushCause.FAST_MATH: f"it was linked with {_FLAGS}, which added the constructor {calls}",
        FlushCause.LIKELY_FAST_MATH: (
            f"it was likely linked with {_FLAGS}: the constructor at {calls} is like the one that "
            "they add"
        ),
        FlushCause.CONSTRUCTOR: f"its constructor {calls} sets the mode, and no flag is to blame",
        FlushCause.MODULE_INIT: f"the module's init function sets the mode ({calls})",
    }[flush.cause]


def _details(culprit: Culprit) -> list[str]:
    details = [_cause(culprit)]
    if culprit.loaded_by:
        chain = [*map(os.path.basename, culprit.loaded_by), os.path.basename(str(culprit.library))]
        details.append("loaded through " + " -> ".join(chain))
    if culprit.flush and not culprit.flush.always and not culprit.module:
        details.append("it does so under a condition, such as a CPU check: --import confirms it")
    return details


def _fix(culprit: Culprit, *, from_flag: bool) -> str:
    maintainer = _RELINK if from_flag else _SCOPE
    if culprit.flush and culprit.flush.cause is FlushCause.LIKELY_FAST_MATH:
        maintainer += ". If the constructor is hand-written, remove it"
    load = f"import {culprit.module}" if culprit.module else "...  # Load it in this block."
    release = f"another release of {culprit.package.name}" if culprit.package else "another build"
    return (
        f"its maintainer can {maintainer}. As a user, try {release}, or restore the mode:\n"
        "    with opcheck.flush_denormals(ftz=False, daz=False):\n"
        f"        {load}"
    )


def finding(culprit: Culprit) -> Finding:
    flush, package = culprit.flush, culprit.package
    from_flag = flush is not None and flush.cause in _FROM_FLAG
    name = os.path.basename(str(culprit.library)) + (f" ({package})" if package else "")
    modes = " and ".join(_MODE_NAMES[mode] for mode in culprit.modes)
    when = f"{culprit.module} is imported" if culprit.module else "it is loaded"
    return Finding(
        rule=FLUSH_ON_LOAD.name,
        severity=FLUSH_ON_LOAD.severity,
        key=culprit.library,
        message=f"{name} turns on {modes} when {when}",
        details=tuple(_details(culprit)),
        fix=_fix(culprit, from_flag=from_flag),
        location=culprit.location,
        snippet=culprit.snippet,
        evidence={
            "library": str(culprit.library),
            "package": package.name if package else None,
            "version": package.version if package else None,
            "modes": list(culprit.modes),
            "flag": "-ffast-math" if from_flag else None,
            "functions": list(flush.chain) if flush else [],
            "compilers": list(flush.compilers) if flush else [],
            "module": culprit.module,
            "loaded_by": list(culprit.loaded_by),
        },
        reproducer=_reproducer(culprit.module) if culprit.module else None,
        group=f"{package} turns flushing on when it is loaded" if package and from_flag else None,
        origin=Origin(import_key(culprit.module) if culprit.module else culprit.library),
    )


def _reproducer(module: str) -> str:
    return (
        "import importlib, struct, sys\n\n"
        "def survives():\n"
        '    return any(struct.pack("d", sys.float_info.min / 4 * 4))\n\n'
        'print("subnormals survive before:", survives())\n'
        f"importlib.import_module({module!r})\n"
        'print("subnormals survive after:", survives())\n'
    )
