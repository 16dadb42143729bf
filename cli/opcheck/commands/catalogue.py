"""Every rule, gathered from the families that define them."""

import functools
import importlib

from opcheck.report import Rule

_MODULES = {
    "denormals": ("denormals.rules", "denormals.weights.rules", "denormals.libs.rules"),
    "dtypes": ("dtypes.rules", "dtypes.watch.rules"),
    "sizes": ("sizes.rules",),
}


@functools.cache
def families() -> dict[str, tuple[Rule, ...]]:
    return {
        family: tuple(
            rule
            for module in modules
            for rule in importlib.import_module(f"opcheck.{module}").RULES
        )
        for family, modules in _MODULES.items()
    }


def rules() -> dict[str, Rule]:
    return {rule.name: rule for family in families().values() for rule in family}
