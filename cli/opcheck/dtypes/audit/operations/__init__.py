"""The operations that can be audited: a file for each, or for each family of close variants.

A file defines `SPECS`, a list of `OperationSpec`, and `probes(op, dtype)`, which gives the probes
to run in order. It is found by itself; its only registration is a row in guest/operations.py.
Each framework's version is found by the names in that row, or else is given in the spec's `calls`.

Probes for narrow types come before `Values`, which then allows for what they found.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any

from opcheck.dtypes.audit.session import Probe
from opcheck.dtypes.audit.spec import OperationSpec
from opcheck.guest.dtypes import DType
from opcheck.guest.operations import OPERATIONS

_MODULES = [importlib.import_module(f".{m.name}", __name__) for m in pkgutil.iter_modules(__path__)]
_FOUND = {spec.name: (spec, module) for module in _MODULES for spec in module.SPECS}

SPECS: dict[str, OperationSpec] = {name: _FOUND[name][0] for name in OPERATIONS if name in _FOUND}


def probes_for(op: OperationSpec, dtype: DType) -> Iterable[Probe[Any]]:
    return list(_FOUND[op.name][1].probes(op, dtype))
