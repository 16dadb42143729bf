"""The clang command lines for one unit, and what they give."""

import enum
import functools
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import opcheck
from opcheck import process
from opcheck.sizes import toolchain
from opcheck.sizes.clang import configured, overlay
from opcheck.sizes.clang.diagnostics import TOLERATED, WANTED, Diagnostic, parse_diagnostics
from opcheck.sizes.project.flags import HOST_FOLDERS, Flags
from opcheck.sizes.project.languages import is_module
from opcheck.sizes.project.request import Unit
from opcheck.sizes.targets import Platform, Target

_DIAGNOSTICS = (
    "-fno-caret-diagnostics",
    "-fno-color-diagnostics",
    "-fno-spell-checking",
    "-fno-crash-diagnostics",
    "-ferror-limit=200",
    "-ftemplate-backtrace-limit=0",
    "-Wno-unknown-warning-option",
)
_EMIT = (
    "-S",
    "-emit-llvm",
    "-gdwarf-4",
    "-fno-discard-value-names",
    "-Xclang",
    "-disable-llvm-passes",
)
# C's plain `inline` gives a body only for the optimiser, so pretend that one will run.
_EMIT_C_INLINES = (
    "-O1",
    "-U__OPTIMIZE__",
    "-fno-inline",
    "-fno-strict-aliasing",
    "-Xclang",
    "-disable-lifetime-markers",
)
# clang takes include folders and even extra flags from the environment.
_ENVIRONMENT = {"LC_ALL": "C", "SystemRoot": os.environ.get("SYSTEMROOT", "")}
_LINE_MARKER = re.compile(rb'^# (\d+) "(.*)"[ \d]*\r?\n', re.MULTILINE)

_real_path: Callable[[str], str] = functools.lru_cache(100_000)(os.path.realpath)


class CompileRole(enum.Enum):
    TARGET = enum.auto()
    REFERENCE = enum.auto()
    STRICT = enum.auto()
    """Only to hear what the project's own warning flags reject."""
    TRUNCATIONS = enum.auto()
    """Only to hear of truncations, in a file that cannot be analysed."""
    ASSEMBLY = enum.auto()
    """Only to hear what the assembler makes of inline assembly, which is mere text in the IR."""


class CompileError(Exception):
    """clang gave no verdict. The message says why."""


@dataclass(frozen=True)
class Compiled:
    ir: Path | None
    """The IR or the precompiled header. None if there were errors."""
    diagnostics: tuple[Diagnostic, ...]
    includes: tuple[str, ...]

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.is_error]


@dataclass(frozen=True)
class Passage:
    """Consecutive lines of one file, after preprocessing."""

    path: str
    line: int
    text: bytes


def base_command(flags: Flags, target: Target) -> list[str]:
    """A command that lacks its input, and what to make of it."""
    is_hosted = "linux" in target.triple and target.platform is Platform.PLAIN
    last = [opcheck.get_include(), str(toolchain.SHIMS), *(HOST_FOLDERS if is_hosted else ())]
    command = toolchain.clang(target, cxx=flags.language == "c++")
    # The project's own -isystem folders come before the C library's, as with any compiler.
    at = command.index("-isystem")
    command[at:at] = [part for flag_and_folder in flags.folders for part in flag_and_folder]
    return [
        *command,
        *flags.features_for(target),
        *(flags.sdk if flags.platform is target.platform else ()),
        *(part for folder in last for part in ("-idirafter", folder)),
        *overlay.platform_flags(target.platform),
        *map(configured.flag_for_target, flags.macros),
        *flags.dialect,
        *([f"-std={flags.standard}"] if flags.standard else []),
    ]


def parse_flags(unit: Unit, target: Target) -> list[str]:
    """A command that lacks only what to make of the unit."""
    flags = unit.flags
    language = "c++-module" if is_module(unit.path) else flags.language
    return [
        *base_command(flags, target),
        *(["-std=c++20"] if is_module(unit.path) and not flags.standard else []),
        # Given plain -include, the driver would load a precompiled header that lies beside it.
        *(
            part
            for header in (*flags.forced, *[unit.path] * unit.is_header)
            for part in ("-Xclang", "-include", "-Xclang", header)
        ),
        *("-x", language, str(toolchain.SHIMS / "empty.h") if unit.is_header else unit.path),
    ]


def role_flags(flags: Flags, role: CompileRole) -> list[str]:
    if role is CompileRole.STRICT:
        return ["-fsyntax-only", *flags.warnings]
    if role is CompileRole.TRUNCATIONS:
        return ["-fsyntax-only", "-Wno-everything", "-Wshorten-64-to-32"]
    if role is CompileRole.ASSEMBLY:
        return ["-c", "-Wno-everything"]
    warnings = (re.sub(r"^-Werror=|^-W(?=pedantic)", "-W", w) for w in flags.warnings)
    return [
        *_EMIT,
        *(w.removesuffix("-errors") for w in warnings if "error" not in w.replace("-errors", "")),
        *(f"-W{group}" for group in WANTED),
        *(f"-Wno-error={group}" for group in TOLERATED),
        *(_EMIT_C_INLINES if flags.language == "c" else ()),
        # The sanitizer's records name both types of each implicit conversion.
        *(["-fsanitize=implicit-integer-truncation"] if role is CompileRole.TARGET else ()),
    ]


def run_clang(command: Sequence[str], output: Path, deadline: float) -> Compiled:
    """Writes `output`, and a list of the included files beside it."""
    listing = output.with_suffix(".includes")
    listing.unlink(missing_ok=True)
    listed = ("-Xclang", "-header-include-file", "-Xclang", str(listing))
    done = process.run(
        [
            *command[:2],
            *_DIAGNOSTICS,
            *command[2:],
            *listed,
            "-Xclang",
            "-sys-header-deps",
            "-o",
            str(output),
        ],
        timeout=max(deadline - time.monotonic(), 0.001),
        cwd=output.parent,
        env=_ENVIRONMENT,
    )
    if done.timed_out:
        raise TimeoutError
    diagnostics = parse_diagnostics(os.fsdecode(done.stderr))
    if done.status not in (0, 1) or (done.status and not any(d.is_error for d in diagnostics)):
        raise CompileError(f"clang {process.describe_exit(done.status)}")
    includes = _read_listing(listing) if listing.exists() else ()
    return Compiled(None if done.status else output, diagnostics, includes)


def precompile(command: Sequence[str], output: Path, deadline: float) -> Compiled:
    """Make a precompiled header of what `command` would compile to IR."""
    words = [word for word in command if word not in ("-S", "-emit-llvm")]
    words[words.index("-x") + 1] += "-header"
    return run_clang([*words, "-fpch-instantiate-templates"], output, deadline)


def run_after(header: Path, command: Sequence[str], output: Path, deadline: float) -> Compiled:
    """Run `command` with the precompiled `header` before its input."""
    flags = ("-Xclang", "-include-pch", "-Xclang", str(header), "-Xclang", "-fno-validate-pch")
    run = precompile if output.suffix == ".pch" else run_clang
    return run([*command, *flags], output, deadline)


def preprocess(command: Sequence[str], folder: Path, deadline: float) -> list[Passage]:
    """Empty if the preprocessor reports an error."""
    if not (output := run_clang([*command, "-E"], folder / "unit.i", deadline).ir):
        return []
    parts = _LINE_MARKER.split(output.read_bytes())
    output.unlink()
    paths = {
        name: os.fsdecode(name.decode("unicode_escape").encode("latin-1"))
        for name in {*parts[2::3]}
    }
    paths = {
        name: path if path.startswith("<") else _real_path(path) for name, path in paths.items()
    }
    return [
        Passage(paths[name], int(line), text)
        for line, name, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    ]


def _read_listing(listing: Path) -> tuple[str, ...]:
    lines = dict.fromkeys(os.fsdecode(line) for line in listing.read_bytes().splitlines())
    paths = (_real_path(re.sub(r"\\(.)", r"\1", line) if "\\" in line else line) for line in lines)
    return tuple(dict.fromkeys(path for path in paths if not toolchain.is_bundled(path)))
