"""Option types and options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from opcheck import files, names
from opcheck.commands import catalogue

F = TypeVar("F", bound=Callable[..., Any])


class Name(click.ParamType):  # type: ignore[type-arg]  # Older clicks are not generic.
    """A choice that accepts aliases and any letter case, and suggests the nearest name."""

    def __init__(self, kind: str, aliases: names.Aliases) -> None:
        self.name = kind
        self.aliases = aliases

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if ctx and ctx.resilient_parsing:  # Completing a later word must not fail on this one.
            return str(value)
        return names.resolve(self.name, str(value), self.aliases)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(name) for name in self.aliases if name.startswith(incomplete)]


class LazyName(Name):
    """Loads its vocabulary only when a name is given or completed, which keeps --help quick."""

    def __init__(self, kind: str, load: Callable[[], names.Aliases]) -> None:
        self.name = kind
        self._load = load

    @property
    def aliases(self) -> names.Aliases:  # type: ignore[override]
        return self._load()


RULE = LazyName("rule", lambda: names.plain(catalogue.rules()))


def complete_file(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    """For the `shell_complete` of text that is often a path."""
    return [CompletionItem(incomplete, type="file")]


def paths_argument(*, required: bool = False) -> Callable[[F], F]:
    """The files and folders to check."""
    return click.argument(
        "paths",
        nargs=-1,
        required=required,
        type=click.Path(path_type=Path, readable=False),
        callback=lambda ctx, parameter, paths: files.expand_wildcards(paths),
        metavar="PATH..." if required else "[PATH]...",
    )


class Number(click.FloatRange):
    """A float range that also refuses NaN, which passes every comparison with a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class _Seconds(click.ParamType):  # type: ignore[type-arg]
    """A positive time. It wraps Number, since a range type prints its bounds in the help."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Number(min=0, min_open=True, max=1_000_000).convert(value, param, ctx)


SECONDS = _Seconds()


class NamedValue(click.ParamType):  # type: ignore[type-arg]
    """NAME=VALUE, as a pair."""

    def __init__(self, name: str, value_type: Any) -> None:
        self.name = name
        self._value_type = value_type

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        key, _, text = str(value).partition("=")
        if not key or not text:
            self.fail(f"{value!r} is not {self.name}.", param, ctx)
        return key, self._value_type.convert(text, param, ctx)


def timeout_option(default: float | None, help: str) -> Callable[[F], F]:
    return click.option(
        "--timeout", type=SECONDS, default=default, show_default=True, metavar="SECONDS", help=help
    )


python_option = click.option(
    "--python",
    metavar="INTERPRETER",
    shell_complete=complete_file,
    help="Use another environment, which need not have opcheck installed.",
)
dim_option = click.option(
    "--dim",
    type=NamedValue("NAME=N", click.IntRange(min=1)),
    multiple=True,
    help="A symbolic dimension of the model.  [default: 1]",
)
