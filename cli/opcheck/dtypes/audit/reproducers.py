"""A script that shows a fault, and needs only the operator and its framework."""

import re
import textwrap

from opcheck.dtypes.audit.faults import Fault, Shows
from opcheck.dtypes.audit.operators import Operator

_ENDINGS = {
    Shows.VALUE: 'y = {call}\nprint("got", {values}.item({index}), "want {want}")',
    Shows.DTYPE: 'y = {call}\nprint("got", y.dtype, "want {want}")',
    Shows.SHAPE: 'y = {call}\nprint("got", {values}.shape, "want {want}")',
    Shows.RETURN: 'y = {call}\nprint("got", {values}, "want an exception")',
    Shows.CRASH: "y = {call}  # the process {got}\nprint({values})",
    Shows.INPUT: 'before = str({changed})\ny = {call}\nprint("got", {changed}, "want", before)',
    Shows.BOTH_ORDERS: 'print("{call} gives", ({call}).dtype)\n'
    'print("{swapped} gives", ({swapped}).dtype)',
    Shows.EXCEPTION: "try:\n    y = {call}\n    print({values})\n"
    'except Exception as error:\n    print("got", repr(error), "want a result")',
}


def _ending(operator: Operator, fault: Fault, call: str) -> str:
    result = fault.result
    reader = operator.framework.target.reader(result.dtype if result else fault.call.x.dtype)
    return _ENDINGS[fault.kind.shows].format(
        call=call,
        swapped=re.sub(r"\b[ab]\b(?!=)", lambda name: "b" if name[0] == "a" else "a", call),
        values="np.asarray(y)" if result and not result.native else reader,
        index=", ".join(map(str, fault.index)),
        changed=result and result.changed,
        got=fault.got,
        want=fault.want,
    )


def reproducer(operator: Operator, fault: Fault) -> str:
    script, framework = operator.script(fault.call), operator.framework
    header = [
        f"# {framework.target.name} {framework.version}".rstrip(),
        *(f"# Run with {name}={value}" for name, value in framework.target.environment.items()),
        script.imports + "import numpy as np",
        *(f"import {module}" for module in framework.installed),
        framework.target.imports,
        operator.preamble,
    ]
    model, ending = script.model, _ending(operator, fault, script.expression)
    if model and model != operator.model and fault.kind.shows is Shows.EXCEPTION:
        # A compiler refuses when it builds the model, not when it runs it.
        model, ending = "", ending.replace("\n", f"\n{textwrap.indent(model, '    ')}\n", 1)
    parts = ["\n".join(filter(None, header)), model, f"{script.inputs}\n{ending}"]
    return "\n\n".join(filter(None, parts)) + "\n"
