"""opcheck explain"""

import click

from opcheck.commands import catalogue, terminal
from opcheck.commands.options import RULE


@click.command("explain")
@click.argument("rule", type=RULE, required=False)
def command(rule: str | None) -> None:
    """Say what RULE means, why it matters and how to fix it. With no RULE, list them all.

    \b
    Examples:
      opcheck explain
      opcheck explain size-truncation
    """
    from opcheck.render.text.rules import render_index, render_rule

    screen = terminal.screen()
    if rule is None:
        text = render_index(catalogue.families(), screen)
    else:
        text = render_rule(catalogue.rules()[rule], screen)
    terminal.show(text.encode(screen.encoding))
