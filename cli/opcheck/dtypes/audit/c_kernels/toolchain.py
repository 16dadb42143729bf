"""Runs the C compiler and the linker in one folder, and keeps what is needed to do so again."""

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import opcheck
from opcheck import process
from opcheck.dtypes.audit.c_kernels import project
from opcheck.errors import OpcheckError

_SECONDS = 600
_MISSING_HEADER = re.compile(r"error: '?([^\s':]+)'?(?:: No such file| file not found)")
_UNDECLARED = re.compile(r"(\w+)\W+(?:undeclared|was not declared)|undeclared identifier '(\w+)")
_UNDEFINED = re.compile(r"undefined (?:reference to|(?:hidden )?symbol:) \W?(?:\w+::)*(\w+)")


class CompilerError(OpcheckError):
    def __init__(self, source: Path, output: str) -> None:
        lines = output.strip().splitlines()
        first = next((line for line in lines if "error" in line), lines[-1])
        hint = ". Give its folder in CFLAGS, or CXXFLAGS for C++, with -I"
        hint = hint if _MISSING_HEADER.search(first) else ""
        super().__init__(f"cannot compile {source}: {first}{hint}")
        self.undeclared = {a or b for a, b in _UNDECLARED.findall(output)}
        self.undefined = list(dict.fromkeys(_UNDEFINED.findall(output)))


@dataclass(frozen=True)
class CompiledFile:
    source: Path
    is_c: bool
    shim: str
    """The code that follows the source."""
    flags: tuple[str, ...]
    name: str
    """Of the shim's file. With ".o" it is the object's."""

    @property
    def command(self) -> list[str]:
        return [*compiler(self.is_c), *self.flags, "-c", self.name, "-o", f"{self.name}.o"]


def _words(variable: str) -> list[str]:
    """With relative paths completed, since the commands run in another folder."""

    def completed(word: str) -> str:
        option = word[:2] if word.startswith(("-I", "-L")) else ""
        path = word.removeprefix(option)
        is_path = os.path.exists(path) and (option or not process.find_program(word) or "/" in word)
        return option + os.path.abspath(path) if is_path else word

    try:
        # A backslash is a path separator on Windows, not an escape.
        return list(map(completed, shlex.split(os.environ.get(variable, "").replace(os.sep, "/"))))
    except ValueError as error:
        raise OpcheckError(f"cannot read ${variable}: {error}") from error


def zig(is_c: bool) -> list[str]:
    spec = importlib.util.find_spec("ziglang")
    found = spec and spec.origin and process.find_program(str(Path(spec.origin).with_name("zig")))
    if not found:
        raise OpcheckError("no compiler was found: set $CC, or $CXX for C++")
    # At -O2, zig would otherwise define NDEBUG.
    return [found, "cc" if is_c else "c++", "-UNDEBUG"]


def compiler(is_c: bool) -> list[str]:
    variable, usual = ("CC", "cc") if is_c else ("CXX", "c++")
    return _words(variable) or ([usual] if process.find_program(usual) else zig(is_c))


def run(command: Sequence[str], source: Path, folder: Path) -> None:
    done = process.run(command, timeout=_SECONDS, cwd=folder)
    if done.status:
        output = done.stderr.decode(errors="replace").strip()
        raise CompilerError(source, output or f"the compiler {process.describe_exit(done.status)}")


def _options(is_c: bool) -> list[str]:
    return [*_words("CFLAGS" if is_c else "CXXFLAGS"), "-fPIC", "-fvisibility=hidden"]


def _remedy(error: str, source: Path) -> str | None:
    """The flag that the project's own build would have passed."""
    if missing := _MISSING_HEADER.search(error):
        folder = project.folder_with(missing[1], source)
        return f"-I{folder}" if folder else None
    # Intrinsics of an instruction set that is not enabled.
    return "-march=native" if "always_inline" in error else None


def compile_file(
    source: Path, is_c: bool, shim: str, flags: Sequence[str], path: Path
) -> CompiledFile:
    """Compiles `source`, followed by `shim`, which it saves at `path`."""
    path.write_text(shim, encoding="utf-8")
    extra = [f"-I{opcheck.get_include()}"] * ("opcheck.h" in project.read_source(source))
    while True:
        # With a section each, the linker can drop the functions that the kernel does not need.
        words = [*flags, *_options(is_c), *extra, "-ffunction-sections", "-fdata-sections"]
        words += ["-include", str(source.absolute()), "-x", "c" if is_c else "c++"]
        compiled = CompiledFile(source, is_c, shim, tuple(words), path.name)
        try:
            run(compiled.command, source, path.parent)
            return compiled
        except CompilerError as error:
            remedy = _remedy(str(error), source)
            if not remedy or remedy in extra:
                raise
            extra.append(remedy)


def link_command(files: Sequence[CompiledFile], library: str) -> list[str]:
    is_c = all(each.is_c for each in files)
    strip = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
    inputs = [*(f"{each.name}.o" for each in files), *_words("LDFLAGS"), "-lm"]
    return [*compiler(is_c), *_options(files[0].is_c), "-shared", strip, *inputs, "-o", library]
