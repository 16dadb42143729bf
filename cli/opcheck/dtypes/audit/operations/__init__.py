"""The operations that can be audited: a file for each, or for each family of close variants.

A file defines `SPECS`, a list of `OperationSpec` (../spec.py says what to override), and
`probes(op, dtype)`, which picks from ../probes/ in the order to run. The file is found by itself;
its only registration is a row in guest/operations.py. Each framework's version is found by the
names in that row, or else is given in the spec's `calls`.

To find narrow partial results, use `Accumulator` if terms can cancel, as in sums.py, and otherwise
`Precision`, as in squares.py. Put them before `Values`, which then allows for what they found.
"""

import importlib
import pkgutil

from opcheck.dtypes.audit.probes.axes import AXIS_PROBES
from opcheck.dtypes.audit.probes.capabilities import Layouts, OwnLayouts, SquareMatrix
from opcheck.dtypes.audit.session import Probes
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.dtypes import DType
from opcheck.guest.operations import OPERATIONS, Form

_MODULES = [importlib.import_module(f".{m.name}", __name__) for m in pkgutil.iter_modules(__path__)]
_FOUND = {spec.name: (spec, module) for module in _MODULES for spec in module.SPECS}

SPECS: dict[str, OperationSpec] = {name: _FOUND[name][0] for name in OPERATIONS if name in _FOUND}


def probes_for(op: OperationSpec, dtype: DType) -> Probes:
    """The operation's own probes, between those for layouts and those for axes."""
    has_one_operand = len(OPERATIONS[op.name].operands) == 1
    if has_one_operand:
        yield from (Layouts(), SquareMatrix())
    elif op.form is not Form.ELEMENTWISE:
        yield OwnLayouts()
    yield from _FOUND[op.name][1].probes(op, dtype)
    yield from AXIS_PROBES if has_one_operand else ()
