"""The few functions of the system's libraries whose effect matters to the trace."""

import re

from opcheck.denormals.libs.image import TLS_RESOLVER
from opcheck.denormals.libs.tracing import bits
from opcheck.denormals.libs.tracing.bits import UNKNOWN, Bits, exactly
from opcheck.denormals.libs.tracing.machine import InstructionSet
from opcheck.denormals.libs.tracing.state import State

MODE_READERS = {"fegetenv": "env", "feholdexcept": "env", "fegetmode": "mode"}
MODE_WRITERS = {"fesetenv": "env", "feupdateenv": "env", "fesetmode": "mode"}

HOLD_AND_RESTORE = frozenset({"feholdexcept", "feupdateenv"})
"""C's idiom for hiding spurious exceptions. A function that calls both puts back the mode that it
found, so they are no reason to trace it, or its callers, in full."""

KEEP_FLUSH_BITS = frozenset(
    {"fesetround", "feclearexcept", "feraiseexcept", "feenableexcept", "fedisableexcept"}
)

CALLBACKS = {"pthread_once": 1, "call_once": 1, "GOMP_parallel": 0, "__kmpc_fork_call": 2}
"""These call the function in this argument, on the calling thread."""

ONCE_PROXY = "__once_proxy"
"""libstdc++'s std::call_once runs this, which calls a function left in thread-local storage."""

RETURN_NULL = frozenset({"getenv", "secure_getenv"})
"""The analysis assumes an empty environment: flushing that the user opts into is no fault."""

ALLOCATORS = frozenset({"malloc", "calloc", "_Znwm", "_Znam"})

THREAD_LOCALS = frozenset({"__tls_get_addr", TLS_RESOLVER})
"""These give the place of the thread-local variable that their argument describes."""

MODELLED = {*MODE_READERS, *MODE_WRITERS, *KEEP_FLUSH_BITS, *CALLBACKS, ONCE_PROXY, *RETURN_NULL}
"""All of these are taken to return zero."""

NEVER_RETURN = re.compile(
    r"abort|_?exit|_Exit|quick_exit|pthread_exit|_*(sig)?longjmp(_chk)?|errx?|__assert_fail"
    r"|__stack_chk_fail|__cxa_(re)?throw.*|__cxa_bad_.*|_Unwind_Resume|_ZSt9terminatev"
    r"|_ZSt\d+__throw_.*"
)


def _field(state: State, isa: InstructionSet, kind: str) -> Bits:
    return bits.add(state[isa.arguments[0]], exactly(isa.mode_offsets[kind]))


def save_mode(state: State, isa: InstructionSet, name: str) -> None:
    state.store(_field(state, isa, MODE_READERS[name]), 4, state.mode.register)


def mode_given(state: State, isa: InstructionSet, name: str) -> Bits:
    """The control register that a call of one of MODE_WRITERS asks for."""
    pointer = state[isa.arguments[0]].signed(64).value
    if pointer is None:
        return UNKNOWN
    if pointer < 0:  # FE_DFL_ENV and its like.
        return exactly(isa.default_mode)
    return state.load(_field(state, isa, MODE_WRITERS[name]), 4)
