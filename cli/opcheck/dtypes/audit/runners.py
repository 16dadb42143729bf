"""Where calls run: in a worker that is replaced when it dies, or in this process."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from opcheck.dtypes.audit.adapters import ADAPTERS
from opcheck.dtypes.audit.adapters.adapter import Adapter, Script
from opcheck.dtypes.audit.calls import Crash, Refusal, Returned
from opcheck.dtypes.audit.contracts import Defaults
from opcheck.dtypes.audit.operators import Framework
from opcheck.dtypes.audit.recipes import Recipe
from opcheck.errors import OpcheckError
from opcheck.guest import codec
from opcheck.guest.audit.evaluator import Evaluator
from opcheck.guest.audit.functions import FunctionInfo
from opcheck.guest.channel import Blob, Message
from opcheck.guest.dtypes import NUMBERS
from opcheck.process import KILLED, Worker, WorkerLostError, describe_exit

_IMPORT_SECONDS = 300
_ENVIRONMENT = {
    # Idle threads would otherwise spin between calls, against the process that judges.
    "OMP_WAIT_POLICY": "PASSIVE",
    # glibc would otherwise return each large input to the system, and fault it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "ORT_DISABLE_TELEMETRY": "1",
}

Outcome = Returned | Refusal | Crash


class UnavailableError(OpcheckError):
    """The framework or the user's function could not be loaded."""


class _InProcess:
    """Stands in for a worker, so nothing can stop a crash or a hang."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._evaluator = Evaluator(function)

    def ask(self, request: dict[str, Any], *, timeout: float) -> Message:
        body, blobs = self._evaluator.answer(request)
        return Message(json.loads(json.dumps(body)), tuple(blobs))

    def close(self) -> None:
        del self._evaluator


def find_installed(python: str, modules: Sequence[str]) -> list[str]:
    """Those of `modules` that the interpreter could import."""
    with Worker("audit.installed", python=python) as worker:
        return list(worker.ask(modules, timeout=_IMPORT_SECONDS).body)


@dataclass(frozen=True)
class CallRequest:
    script: Script
    limit: int
    """A result of more elements than this comes back without its values."""
    shape: tuple[int, ...] | None = None
    pick: tuple[int, ...] | None = None
    """Asks for just the element at this index, provided that the result has `shape`."""


class AuditRunner:
    """One framework, and at most one function of the user's, ready to be called.

    `host` is the interpreter to start a worker in, or else a function to run in this process.
    """

    def __init__(
        self,
        host: str | Callable[..., Any],
        target: Adapter,
        timeout: float,
        call: str | None = None,
        setup: str = "",
    ) -> None:
        self.timeout, self._host, self._call, self._setup = timeout, host, call, setup
        self._environment = {**_ENVIRONMENT, **target.environment, **os.environ}
        self._subject = call or target.name
        self._link: Worker | _InProcess | None = None
        self._imports_run = {""}
        self._start(target)

    def use(self, target: Adapter) -> None:
        """From now on, make inputs as the arrays of `target`."""
        if target != self.framework.target:
            self._start(target)

    def candidates(self, function: FunctionInfo, spec: str) -> list[Adapter]:
        """The frameworks whose arrays the function may take, the likeliest first."""
        if function.layer is not None or function.constructor is not None:
            return [ADAPTERS["torch"]]
        owners = [each for each in self._imported if re.match(rf"{each.module}[.:](?!py:)", spec)]
        others = [each for each in self._imported if each.name != "numpy" and not each.graph]
        return owners[:1] or [ADAPTERS["numpy"], *others]

    def find(self, names: Sequence[str]) -> str | None:
        """The first of these dotted names that is a function in the worker."""
        reply = self._ask({"verb": "find", "names": names}, _IMPORT_SECONDS)
        return cast("str | None", reply.body.get("name"))

    def describe(self, expression: str) -> FunctionInfo:
        try:
            body = self._ask({"verb": "describe", "expression": expression}, _IMPORT_SECONDS).body
        except WorkerLostError as lost:
            body = {"error": str(lost)}
        if "error" in body:
            raise UnavailableError(f"{expression} failed: {body['error']}")
        return replace(codec.decode(FunctionInfo, body), name=expression)

    def _start(self, target: Adapter) -> None:
        self._opening = {
            "verb": "open",
            "imports": f"{target.imports}\n{self._setup}",
            "module": target.module,
            "defaults": target.defaults,
            "optional_modules": target.optional_modules,
            "frameworks": [each.module for each in ADAPTERS.values()],
            "readers": {"other": target.reader(None), "bfloat16": target.reader("bfloat16")},
            "call": self._call,
        }
        _, body = self._open()
        self._imported = [each for each in ADAPTERS.values() if each.module in body["imported"]]
        self.function = codec.decode(FunctionInfo, body["function"]) if body["function"] else None
        defaults = Defaults(*body["defaults"])
        self.framework = Framework(target, body["version"], defaults, tuple(body["installed"]))
        held = (dtype for dtype in NUMBERS if self._holds(dtype, body["has_ml_dtypes"]))
        self.framework = replace(self.framework, dtypes=tuple(held))

    def _holds(self, dtype: str, has_ml_dtypes: bool) -> bool:
        script = Script("\n".join(self.framework.build("x", Recipe(dtype, (4,), (1,)))), "x")
        if script.imports:
            # ml_dtypes takes up to a second to import, so only a call that needs it does that.
            return has_ml_dtypes
        # The first array can start a whole runtime, which is not the operator's time.
        outcome = self.run(CallRequest(script, 4), _IMPORT_SECONDS)
        if isinstance(outcome, Crash):
            raise UnavailableError(f"making an array of {dtype}, the process {outcome.cause}")
        return isinstance(outcome, Returned) and outcome.dtype == dtype

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link, self._imports_run = None, {""}

    def _open(self) -> tuple[Worker | _InProcess, Mapping[str, Any]]:
        if isinstance(self._host, str):
            link = self._link or Worker("audit", python=self._host, env=self._environment)
        else:
            link = self._link or _InProcess(self._host)
        self._link = link
        try:
            body = link.ask(self._opening, timeout=max(self.timeout, _IMPORT_SECONDS)).body
        except WorkerLostError as lost:
            body = {"error": f"while loading {self._subject}, {lost}"}
        if "error" in body:
            self._close()
            raise UnavailableError(body["error"])
        return link, body

    def _ask(self, request: dict[str, Any], timeout: float, *, again: bool = True) -> Message:
        link = self._link or self._open()[0]
        try:
            return link.ask(request, timeout=timeout)
        except WorkerLostError as lost:
            self._close()
            # SIGKILL mostly comes from outside, so it is the operator's only if it recurs.
            if not again or lost.cause != describe_exit(KILLED):
                raise
        return self._ask(request, timeout, again=False)

    def run(self, request: CallRequest, timeout: float = 0) -> Outcome:
        try:
            return self._exchange([request], timeout or self.timeout)[0]
        except WorkerLostError as lost:
            return Crash(lost.cause, lost.timed_out)

    def run_many(self, requests: Sequence[CallRequest]) -> list[Outcome]:
        """The outcomes of the first few requests: as many as are quick, and up to any crash."""
        try:
            return self._exchange(requests, self.timeout)
        except WorkerLostError as lost:
            outcomes = list[Outcome]()
            for request in requests:
                outcomes.append(self.run(request))
                if isinstance(outcomes[-1], Crash):
                    return outcomes
            # Corrupted memory need not crash twice, but has crashed.
            return outcomes if lost.timed_out else [*outcomes[:-1], Crash(lost.cause, hung=False)]

    def _exchange(self, requests: Sequence[CallRequest], timeout: float) -> list[Outcome]:
        for imports in {each.script.imports for each in requests} - self._imports_run:
            # An import is not the operator's time.
            self._ask({"verb": "load", "imports": imports}, _IMPORT_SECONDS)
            self._imports_run.add(imports)
        calls = [
            vars(each.script) | {"limit": each.limit, "shape": each.shape, "pick": each.pick}
            for each in requests
        ]
        answer = self._ask({"verb": "calls", "calls": calls}, timeout)
        return [_outcome(reply, answer.blobs[0]) for reply in answer.body["replies"]]


def _outcome(reply: Mapping[str, Any], values: Blob) -> Returned | Refusal:
    if "error" in reply:
        return Refusal(reply["error"], reply.get("result_in"))
    return Returned(
        reply["dtype"],
        tuple(reply["shape"]),
        np.frombuffer(values, reply["carrier"], reply["count"], reply["offset"]),
        reply["seconds"],
        reply["native"],
        reply["changed"],
    )
