"""Compiles a kernel's source or header into a shared library, outside the user's tree."""

import platform
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck.dtypes.audit.c_kernels import project, toolchain
from opcheck.dtypes.audit.c_kernels.project import SOURCES
from opcheck.dtypes.audit.c_kernels.prototypes import Prototype, bare_name, is_elf, read_prototype
from opcheck.dtypes.audit.c_kernels.toolchain import CompiledFile, CompilerError
from opcheck.errors import OpcheckError

SUFFIXES = (*SOURCES, ".h", ".hh", ".hpp", ".hxx")
GETTER = "opcheck_kernel"

_LIBRARY = "kernel.dll" if sys.platform == "win32" else "kernel.so"
_MOST_FILES = 12

# It follows the user's file. Handing out the address reaches static, inline and C++ functions too.
_SHIM = """\
#ifdef __cplusplus
extern "C"
#else
extern __typeof__({name}) {name};
#endif
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
void *opcheck_kernel(void) {{ return (void *)&{name}; }}
"""
_INITIALISING = "__attribute__((constructor)) static void opcheck_start(void) {{ {name}(); }}\n"


@dataclass(frozen=True)
class Built:
    source: Path
    library: Path
    prototype: Prototype
    script: str
    """Python source that builds the library again, and sets `library`."""
    notices: tuple[str, ...]


def _script(files: Sequence[CompiledFile]) -> str:
    commands = [*(each.command for each in files), toolchain.link_command(files, _LIBRARY)]
    lines = [
        "import pathlib, subprocess, tempfile",
        "",
        "folder = pathlib.Path(tempfile.mkdtemp())",
    ]
    lines += [f'(folder / "{each.name}").write_text("""\\\n{each.shim}""")' for each in files]
    lines += [f"subprocess.run({command!r}, cwd=folder, check=True)" for command in commands]
    return "\n".join([*lines, f'library = str(folder / "{_LIBRARY}")'])


def _compile_support(provider: project.Provider, path: Path) -> CompiledFile:
    source, name = provider.source, provider.initialiser
    is_c, shim = source.suffix.lower() == ".c", _INITIALISING.format(name=name) if name else ""
    flags = ["-O1", "-D_GNU_SOURCE"]
    try:
        return toolchain.compile_file(source, is_c, shim, flags, path)
    except CompilerError as error:
        # A build system passes such strings as macros, and no kernel's result depends on them.
        stamps = [each for each in error.undeclared if re.search("VERSION|COMMIT|REVISION", each)]
        if not stamps:
            raise
        flags += [f'-D{stamp}=""' for stamp in sorted(stamps)]
        return toolchain.compile_file(source, is_c, shim, flags, path)


def _link(kernel: CompiledFile, name: str, folder: Path) -> tuple[list[CompiledFile], list[str]]:
    """Adds the project's files that define what is missing. Returns all files, and notices."""
    files, providers, source = [kernel], dict[Path, project.Provider](), kernel.source
    strict = ["-Wl,--no-undefined"] * (sys.platform == "linux")
    while True:
        try:
            toolchain.run(toolchain.link_command(files, _LIBRARY) + strict, source, folder)
            break
        except CompilerError as error:
            if bare_name(name) in error.undefined:
                raise
            found = filter(None, (project.provider(each, source) for each in error.undefined))
            new = [each for each in found if each.source not in (*providers, source.absolute())]
        if not new or len(files) > _MOST_FILES:
            # The process that loads it may have the rest, as with a sanitiser's runtime.
            toolchain.run(toolchain.link_command(files, _LIBRARY), source, folder)
            break
        provider = max(new, key=lambda each: bool(each.initialiser))
        providers[provider.source] = provider
        files.append(_compile_support(provider, folder / f"support{len(files)}"))
    names = ", ".join(path.name for path in providers)
    calls = [f"{each.initialiser}()" for each in providers.values() if each.initialiser]
    first = f", and {' and '.join(calls)} is called first" if calls else ""
    return files, [f"It is linked with {names}{first}."] if providers else []


def _described(kernel: CompiledFile, folder: Path) -> Path:
    """Only ELF's debug information can be read, so elsewhere the source is built for Linux too."""
    if is_elf(folder / _LIBRARY):
        return folder / _LIBRARY
    machine = "aarch64" if re.match("arm|aarch", platform.machine().lower()) else "x86_64"
    command = [*toolchain.zig(kernel.is_c), "-target", f"{machine}-linux-gnu", "-fdeclspec"]
    command += [*kernel.flags, "-shared", kernel.name, "-o", "described.so"]
    toolchain.run(command, kernel.source, folder)
    return folder / "described.so"


def _compile_kernel(source: Path, name: str, path: Path) -> CompiledFile:
    # Compilers take .C for C++, but a file saved as KERNEL.C is C. A .h file may be either.
    suffix, shim, flags = source.suffix.lower(), _SHIM.format(name=name), ["-O2", "-g"]
    if suffix not in SOURCES:
        # A single-header library holds its functions back until such a macro is defined.
        pattern = r"#\s*if(?:def\s+|\s+defined\W+)(\w+_IMPLEMENTATION)\b"
        flags += [f"-D{m}" for m in dict.fromkeys(re.findall(pattern, project.read_source(source)))]
    try:
        return toolchain.compile_file(source, suffix in (".c", ".h"), shim, flags, path)
    except CompilerError as as_c:
        if suffix != ".h":
            raise
        try:
            return toolchain.compile_file(source, False, shim, flags, path)
        except CompilerError as as_cxx:
            is_cxx = re.search(r"\b(namespace|template|class)\b", project.read_source(source))
            raise as_cxx if is_cxx else as_c from None


def _candidates(source: Path, name: str) -> Iterator[Path]:
    yield source
    if source.suffix.lower() not in SOURCES:
        yield from filter(Path.is_file, map(source.with_suffix, SOURCES))
        if provider := project.provider(bare_name(name), source):
            yield provider.source


def build(source: Path, name: str, folder: Path) -> Built:
    """Builds in `folder`. A header that only declares the function stands for its source file."""
    for file in _candidates(source, name):
        try:
            kernel = _compile_kernel(file, name, folder / "shim")
            files, notices = _link(kernel, name, folder)
        except CompilerError as error:
            is_undeclared = name in error.undeclared and "shim:" in str(error)
            if is_undeclared or bare_name(name) in error.undefined:
                continue
            raise
        if prototype := read_prototype(_described(kernel, folder), name):
            return Built(file, folder / _LIBRARY, prototype, _script(files), tuple(notices))
    spaces = re.findall(r"\bnamespace\s+([\w:]+)\s*\{", project.read_source(source))
    hint = f". One in a namespace is named like {spaces[0]}::{name}" if spaces else ""
    raise OpcheckError(f"{source} defines no function {name}{hint}")
