"""Takes from a compiler's command line the flags that decide how a file parses.

A command line is data. Only listed flags are kept, so none can load a plugin, write a file or
change the target.
"""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

_FOLDER_FLAGS = ("-iquote", "-I", "-isystem", "-idirafter")
_WITH_VALUE = (*_FOLDER_FLAGS, "-include-pch", "-include", "-imacros", "-D", "-U", "-x")
_SKIP_VALUE = frozenset(
    ("-o", "-MF", "-MT", "-MQ", "-MJ", "-Xlinker", "-Xassembler", "-mllvm", "-load", "-plugin")
)
_LONG_FORMS = {
    "--include-directory": "-I",
    "--include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
}
_MSVC_FORMS = {"external:I": "-isystem", "imsvc": "-isystem", "FI": "-include", "std:": "-std="}
_DIALECT = re.compile(
    r"-ansi|-trigraphs|-Wno-(?:c\+\+11-)?narrowing|-f(?:no-)?(?:exceptions|rtti|(?:un)?signed-char"
    r"|ms-extensions|declspec|short-enums|short-wchar|gnu89-inline|gnu-keywords|char8_t|fast-math"
    r"|freestanding|operator-names|access-control|sized-deallocation|aligned-(?:new|allocation)"
    r"|lax-vector-conversions|pack-struct(?:=\d+)?|(?:constexpr-(?:depth|steps)|template-depth)=\d+)"
)
_X86_FEATURE = re.compile(
    r"-m(?:no-)?(?:mmx|s?sse[\d.a]*|avx2?|avx512(?!er|pf|4)\w+|avx(?:vnni\w*|ifma|neconvert)|fma4?"
    r"|f16c|bmi2?|popcnt|lzcnt|aes|vaes|pclmul|vpclmulqdq|gfni|sha|adx|movbe|rdrnd|rdseed|xop|crc32"
    r"|prfchw|xsave\w*|cx16|waitpkg|amx-(?:tile|int8|bf16|fp16))"
)
_X86_CPU = re.compile(
    r"-march=(?:x86-64(?:-v[234])?|nocona|core2|corei7\S*|core-avx\S*|nehalem|westmere|\w+bridge"
    r"|\w+well|\w+lake\S*|\w+rapids|\w+mont|(?:zn|bd|bt)ver\d)"
)
_WARNING = re.compile(r"-W(?![alp],|fatal-errors)[\w+=#-]*|-pedantic(?:-errors)?|-w")
_HOST_ONLY = re.compile(r"/usr/(?:include/(?:\w+-linux-\w+|c\+\+)|lib(?:64)?/(?:gcc|llvm|clang))")
STANDARD = re.compile(r"(?:c|gnu)(?:\+\+(?:98|03|0x|1[147yz]|2[036abc])|89|9[09x]|1[178x]|2[3xy])")
HOST_FOLDERS = ("/usr/local/include", "/usr/include")


@dataclass(frozen=True)
class Flags:
    language: str = ""
    """"c" or "c++", where the command says."""
    standard: str = ""
    folders: tuple[tuple[str, str], ...] = ()
    """Each include folder with its flag."""
    macros: tuple[str, ...] = ()
    forced: tuple[str, ...] = ()
    """Headers that come before the file."""
    dialect: tuple[str, ...] = ()
    x86: tuple[str, ...] = ()
    """Instruction sets, which only x86 targets know."""
    warnings: tuple[str, ...] = ()
    """The project's own, kept only if some are errors."""

    def extended(self, extra: "Flags") -> "Flags":
        """With the user's -I, -D and --std, which win."""
        fits = ("++" in extra.standard) == (self.language == "c++")
        return replace(
            self,
            standard=extra.standard if extra.standard and fits else self.standard,
            folders=(*extra.folders, *self.folders),
            macros=(*self.macros, *extra.macros),
        )

    def search_path(self) -> list[str]:
        return [path for wanted in _FOLDER_FLAGS for flag, path in self.folders if flag == wanted]


def include_folders(folders: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """This host's C library is for its own word size: it goes last, or not at all."""
    real = ((flag, os.path.realpath(path)) for flag, path in folders)
    kept = ((flag, path) for flag, path in real if not _HOST_ONLY.match(path) or "python" in path)
    return tuple(dict.fromkeys(("-idirafter" if p in HOST_FOLDERS else f, p) for f, p in kept))


def read_flags(arguments: Sequence[str], directory: str) -> Flags:
    """`arguments` begin with the compiler, or with launchers such as ccache before it."""
    programs = [os.path.basename(a).lower() for a in arguments[:3] if not a.startswith("-")]
    if any(re.fullmatch(r"(?:.*\\)?(?:clang-)?cl(?:\.exe)?", program) for program in programs):
        arguments = [_from_msvc(argument) for argument in arguments]
    language = "c++" if any(re.search(r"\+\+(?:-[\d.]+)?(?:\.exe)?$", p) for p in programs) else ""
    standard = ""
    folders, macros, forced, dialect, x86, warnings = [], [], [], [], [], []
    for flag, value in _options(arguments):
        if flag in _FOLDER_FLAGS:
            folders.append((flag, os.path.join(directory, value)))
        elif flag in ("-D", "-U"):
            macros.append(flag + value)
        elif flag in ("-include", "-imacros", "-include-pch"):
            forced += _forced_header(flag, value, directory)
        elif flag == "-x":
            language = language if value == "none" else value
        elif flag.startswith(("-std=", "--std=")):
            standard = flag.partition("=")[2].replace("c++latest", "c++23")
        elif flag == "-pthread":
            macros.append("-D_REENTRANT")
        elif re.fullmatch(r"-fopenmp(?:=\w+)?", flag):
            # As plain loops, parallel regions stay under the checks that come before them.
            macros.append("-D_OPENMP=201511")
        elif _DIALECT.fullmatch(flag):
            dialect.append(flag)
        elif _X86_FEATURE.fullmatch(flag) or _X86_CPU.fullmatch(flag) or _is_native_x86(flag):
            x86.append(flag)
        elif _WARNING.fullmatch(flag):
            warnings.append(flag)
    fatal = any(w.startswith("-Werror") or w == "-pedantic-errors" for w in warnings)
    return Flags(
        language,
        standard,
        include_folders(folders),
        tuple(macros),
        tuple(dict.fromkeys(forced)),
        tuple(dialect),
        tuple(x86),
        tuple(warnings) if fatal and "-w" not in warnings else (),
    )


def _is_native_x86(flag: str) -> bool:
    return flag == "-march=native" and platform.machine().lower() in ("x86_64", "amd64")


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag, with its value if it is one that takes a value."""
    unwrapped = (
        part
        for argument in arguments
        if argument not in ("-Xclang", "-Xpreprocessor")
        for part in (argument.split(",")[1:] if argument.startswith("-Wp,") else [argument])
    )
    for argument in unwrapped:
        name, equals, value = argument.partition("=")
        if name in _LONG_FORMS:
            yield _LONG_FORMS[name], value if equals else next(unwrapped, "")
        elif argument in _SKIP_VALUE:
            next(unwrapped, None)
        elif flag := next((flag for flag in _WITH_VALUE if argument.startswith(flag)), None):
            if value := argument[len(flag) :] or next(unwrapped, ""):
                yield flag, value
        else:
            yield argument, ""


def _forced_header(flag: str, name: str, directory: str) -> list[str]:
    """A precompiled header is for the host: its source stands in."""
    path = os.path.normpath(os.path.join(directory, name))
    if flag == "-include-pch":
        stem = os.path.splitext(path)[0]
        return [source for source in (stem, stem + ".h", stem + ".hpp") if os.path.isfile(source)][
            :1
        ]
    return [path if os.path.isfile(path) else name]


def _from_msvc(argument: str) -> str:
    for prefix, flag in _MSVC_FORMS.items():
        if argument[:1] in "/-" and argument[1:].startswith(prefix):
            return flag + argument[1 + len(prefix) :]
    if re.match(r"/[IDU](?!sers/)", argument):
        return "-" + argument[1:]
    return "" if argument.startswith("-W") else argument
