"""Commands that do one of several jobs, such as timing a --call or a program."""

from collections.abc import Mapping, Sequence

import click
from click.core import ParameterSource

DEFAULT = ""
"""The mode that no option selects."""


def choose_mode(selected: Mapping[str, object], applies_to: Mapping[str, Sequence[str]]) -> str:
    """The one mode whose value in `selected` is not None. Flags of other modes are refused.

    A mode is named as messages name it, such as "--call". `applies_to` gives the modes of each
    parameter that does not suit them all. A config's values are never refused.
    """
    ctx = click.get_current_context()
    mode, *others = [name for name, value in selected.items() if value is not None] or [DEFAULT]
    if others:
        ctx.fail(f"{mode} does not go with {others[0]}")
    for parameter in ctx.command.params:
        name = str(parameter.name)
        is_typed = ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if is_typed and ctx.params.get(name) != () and mode not in applies_to.get(name, [mode]):
            is_option = isinstance(parameter, click.Option)
            given = parameter.opts[-1] if is_option else f"a {name.removesuffix('s')}"
            needs = f"needs {' or '.join(applies_to[name])}"
            ctx.fail(f"{given} {needs if mode == DEFAULT else f'does not go with {mode}'}")
    return mode
