"""The advice that fits each software stack."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from opcheck.denormals.workloads.log import RecordKind
from opcheck.denormals.workloads.ownership import is_interpreter, is_own
from opcheck.denormals.workloads.sites import SubnormalSite
from opcheck.denormals.workloads.study import Study
from opcheck.kernels.threads import built_library
from opcheck.process import find_program
from opcheck.report import Key


@dataclass(frozen=True)
class Advice:
    flush: str
    """How to turn flushing on."""
    restore: str
    """How to put the caller's mode back."""
    every_thread: str = ""
    """How to reach threads that were left out, if `flush` does not say."""
    avoid: str = "rescale so that these values stay normal, or zero the ones that do not matter"
    """What to do when flushing changes the result."""


def _preloading() -> str:
    """The shell's words that load libopcheck_flush.so. LD_PRELOAD cannot hold a space."""
    library = str(built_library("flush"))
    if re.search(r"\s", library):
        folder, name = os.path.split(library)
        return f"LD_LIBRARY_PATH={shlex.quote(folder)} LD_PRELOAD={name}"
    return f"LD_PRELOAD={shlex.quote(library)}"


C = Advice(
    "flush around this code, in each thread that runs it: OPCHECK_FLUSH_SCOPE(guard) from "
    "opcheck.h, or _MM_SET_FLUSH_ZERO_MODE and _MM_SET_DENORMALS_ZERO_MODE on x86",
    "save the mode and put it back, as OPCHECK_FLUSH_SCOPE(guard) from opcheck.h does",
    "set the mode before the threads start, or put OPCHECK_FLUSH_SCOPE(guard) in each",
)
PYTHON = Advice(
    'run this code under "with opcheck.flush_denormals():", and add threads="all" if it uses '
    "a thread pool",
    'use "with opcheck.flush_denormals():", which puts back the mode that it found',
    'use opcheck.flush_denormals(threads="all")',
)
TORCH = Advice(
    "call torch.set_flush_denormal(True) before the first torch operation, or use "
    'opcheck.flush_denormals(threads="all") once the pool is running',
    'use opcheck.flush_denormals(threads="all"), which puts back what it found',
)
ONNXRUNTIME = Advice(
    'create the session with options.add_session_config_entry("session.set_denormal_as_zero", "1")',
    'a new session sets the mode from its "session.set_denormal_as_zero" option: set that, '
    'and create the session under "with opcheck.flush_denormals():" to put the old mode back',
)
PACKAGED = Advice(
    "ask the program's maintainers to flush subnormals. Until then, turn flushing on without "
    f"a rebuild, by putting this before the command:\n    {_preloading()}",
    "report this to the program's maintainers: it cannot be changed from outside",
    avoid="add faint noise or an offset to its input, so that values do not decay this far, "
    "and report it to the program's maintainers",
)


def advice_among(libraries: Iterable[str], default: Advice) -> Advice:
    """For the first framework among `libraries`, or else `default`."""
    for library in libraries:
        if default != PACKAGED and "onnxruntime" in os.path.basename(library):
            return ONNXRUNTIME
        if default not in (C, PACKAGED) and re.search("/torch/|libtorch", library):
            return TORCH
    return default


def _advice_at(site: SubnormalSite) -> Advice:
    if site.place.native:
        return C
    trap = site.traps[0]
    callers = [address.library for address in trap.native]
    if trap.python or any(map(is_interpreter, callers)):
        # Generated code has no library and cannot be unwound, so the Python caller names the stack.
        if site.through and not site.place.library:
            callers.append(site.through.path)
        return advice_among(callers, PYTHON)
    return advice_among(callers, C if site.function else PACKAGED)


def advice_for(subject: Key, study: Study, site: SubnormalSite | None = None) -> Advice:
    """Without a site, for the stack whose libraries take the most time."""
    if site and (subject.program or _advice_at(site) != PACKAGED):
        return _advice_at(site)
    traces = study.as_shipped
    busy = Counter(tick.code.library for t in traces for tick in t.of_kind(RecordKind.TICK))
    files = {library for trace in traces for library in trace.libraries}
    if not subject.program or any(map(is_interpreter, files)):
        default = PYTHON
    else:
        files.add(os.path.realpath(find_program(subject.program[0]) or subject.program[0]))
        default = C if any(map(is_own, files)) else PACKAGED
    return advice_among((library for library, _ in busy.most_common()), default)


def fix_for(subject: Key, study: Study, site: SubnormalSite | None) -> str:
    """How to get rid of the subnormals at `site`, or in the whole workload."""
    advice = advice_for(subject, study, site)
    if study.flush_failure or study.comparison.matters:
        return f"{advice.avoid}. Do not flush everything: that changes this workload's result"
    return advice.flush
