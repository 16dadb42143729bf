"""`opcheck dtype-audit` for named targets and for `--call`."""

import difflib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from opcheck import names
from opcheck.dtypes.audit import native, tables
from opcheck.dtypes.audit.adapters import ADAPTERS, array_api
from opcheck.dtypes.audit.adapters.adapter import Adapter
from opcheck.dtypes.audit.jobs import WORKERS
from opcheck.dtypes.audit.libraries import audit_library
from opcheck.dtypes.audit.operations import SPECS
from opcheck.dtypes.audit.results import AuditResult, in_order
from opcheck.dtypes.audit.runners import find_installed
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.user_operators import audit_call
from opcheck.dtypes.audit.verdicts import conclusion
from opcheck.errors import OpcheckError
from opcheck.process import find_interpreter
from opcheck.progress import Progress
from opcheck.report import Extent, Report, Table, Unchecked, coverage

DEFAULT_TIMEOUT = 20.0

_SPECIAL = ("installed", "native")
NAMES: names.Aliases = {
    **{name: target.aliases for name, target in ADAPTERS.items()},
    **names.plain(_SPECIAL),
}


def target_named(given: str) -> Adapter | str:
    """A framework, one of the special names, or else any module."""
    try:
        name = names.resolve("target", given, NAMES)
    except OpcheckError:
        if re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", module := given.replace("-", "_")):
            return array_api.namespace(module)
        raise
    return ADAPTERS.get(name, name)


def _choose(given: Sequence[str], python: str) -> tuple[dict[str, Adapter], list[str]]:
    """The libraries to audit, and the names of the other frameworks that are installed."""
    for name in given:
        if name.lower().endswith((".py", ".c", ".so")) or ":" in name or "python" in name:
            raise OpcheckError(
                f"{name} is not a target. For a function use --call FILE:NAME --op OP, "
                "and for a program -- python SCRIPT"
            )
    chosen = [target_named(name) for name in given]
    named = {each.name: each for each in chosen if isinstance(each, Adapter)}
    installed = find_installed(python, [each.module for each in (ADAPTERS | named).values()])
    for name, target in named.items():
        if target.module not in installed:
            others = NAMES.keys() - {name}
            if near := difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.75):
                raise OpcheckError(f"unknown target {name!r}: did you mean {near[0]}?")
            raise OpcheckError(f"{name} is not installed for {python}: --python picks another")
    present = {name: target for name, target in ADAPTERS.items() if target.module in installed}
    targets = (present if "installed" in chosen else {}) | named
    return targets, [name for name in present if name not in targets]


def _report(
    audits: Sequence[AuditResult],
    extra: Sequence[Table] = (),
    notices: Sequence[str] = (),
    survey: bool = False,
) -> Report:
    diagnoses = in_order(known for audit in audits for known in audit.diagnoses)
    title = ", ".join(audit.title for audit in audits if audit.diagnoses)
    limits = [limit for audit in audits for limit in audit.limits]
    unchecked = [each for audit in audits for each in audit.unchecked]
    # One library may lack what was asked for, but a run that judged nothing has not passed.
    if not (unchecked or extra) and all(known.is_refused for known in diagnoses):
        unchecked, limits = [Unchecked(*limit) for limit in limits], []
    shown = (*tables.tabulate(diagnoses, title), *extra, *([coverage(limits)] if limits else []))
    return Report(
        command="dtype-audit",
        findings=tuple(finding for audit in audits for finding in audit.findings()),
        tables=shown,
        unchecked=tuple(unchecked),
        extent=Extent(checked=tuple(unit for each in audits for unit in each.checked())),
        notices=(*notices, *(notice for audit in audits for notice in audit.notices)),
        conclusion=conclusion(audits, is_survey=survey),
        survey=survey,
    )


def audit_targets(
    given: Sequence[str],
    scope: AuditScope,
    *,
    python: str | None,
    timeout: float | None,
    progress: Progress,
) -> Report:
    interpreter = find_interpreter(python)
    targets, unchosen = _choose(given or ["numpy"], interpreter)
    has_native = not given or "native" in map(target_named, given)
    dtypes = [dtype for dtype in native.DTYPES if dtype in scope.dtypes or not scope.dtypes]
    sums = not scope.ops or SPECS["sum"] in scope.ops
    if has_native and not targets and not (dtypes and sums):
        raise OpcheckError(f"native has only sum, for {', '.join(native.DTYPES)}")

    def audit(target: Adapter) -> AuditResult:
        limit, workers = timeout or DEFAULT_TIMEOUT, max(1, WORKERS // len(targets))
        return audit_library(
            target, scope, python=interpreter, timeout=limit, workers=workers, progress=progress
        )

    with ThreadPoolExecutor(WORKERS) as pool:
        pending = pool.map(audit, targets.values())
        wanted = has_native and dtypes and sums
        extra = [native.error_against_size(dtypes, progress, detail=not given)] if wanted else []
        audits = list(pending)
    others = f" Also installed: {', '.join(unchosen)}." if unchosen else ""
    notices = [] if given else [f"No target was given, so this audits numpy.{others}"]
    return _report(audits, extra, notices, survey=not given)


def audit_operator(
    spec: str,
    given: Sequence[str],
    scope: AuditScope,
    *,
    python: str | None,
    timeout: float | None,
    progress: Progress,
) -> Report:
    interpreter = find_interpreter(python)
    if len(scope.ops) != 1:
        raise OpcheckError(f"--call needs one --op, to say what it computes: {', '.join(SPECS)}")
    if len(given) > 1 or any(isinstance(target_named(name), str) for name in given):
        raise OpcheckError("--call takes at most one target: the framework whose arrays it gets")
    (target,) = _choose(given, interpreter)[0].values() if given else [None]
    with progress(spec, None):
        limit = timeout or DEFAULT_TIMEOUT
        return _report([audit_call(spec, target, scope, python=interpreter, timeout=limit)])
