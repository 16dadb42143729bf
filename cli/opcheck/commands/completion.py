"""Shell completion, which is click's but for one line of its zsh script."""

from click.shell_completion import ZshComplete, add_completion_class, shell_complete

__all__ = ["shell_complete"]


@add_completion_class
class _Zsh(ZshComplete):
    """Click's script puts a value in place of the whole of --option=value."""

    source_template = ZshComplete.source_template.replace(
        "    for type key", "    compset -P 1 '--[^=]##='\n    for type key"
    ).replace("compadd -U ", 'compadd -U -i "$IPREFIX" ')
