"""Takes from a compiler's command line the flags that decide how a file parses.

A command line is data. Only listed flags are kept, so none can load a plugin, write a file or
change the target.
"""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.sizes.project import drivers
from opcheck.sizes.targets import Platform, Target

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
_LANGUAGE = re.compile(
    r"(?:objective-)?c(?:\+\+)?(?:-header|-module)?|cu(?:da)?|hip|assembler.*|f\d\d.*"
)
"""What may follow -x. Intel's compilers also use -x for instruction sets."""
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
_ARM_FEATURE = re.compile(
    r"-mfpu=(?:neon(?:-vfpv[34]|-fp16)?|(?:crypto-)?neon-fp-armv8|vfpv[34](?:-d16)?(?:-fp16)?)"
)
_WASM_FEATURE = re.compile(r"-m(?:simd128|relaxed-simd|atomics|bulk-memory|nontrapping-fptoint)")
_LIBCXX_CHECKS = re.compile(r"-[DU]_LIBCPP_\w*(?:ASSERTION|DEBUG|HARDEN|SAFE_MODE)")
"""These configure the user's version of libc++. The bundled one refuses some of them."""
_WARNING = re.compile(r"-W(?![alp],|fatal-errors)[\w+=#-]*|-pedantic(?:-errors)?|-w")
_HOST_ONLY = re.compile(r"/usr/(?:include/(?:\w+-linux-\w+|c\+\+)|lib(?:64)?/(?:gcc|llvm|clang))")
_SYSROOT = re.compile(r"[\\/]sysroot[\\/](?:usr[\\/])?include$")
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
    features: tuple[str, ...] = ()
    """Instruction sets, of any architecture."""
    platform: Platform = Platform.PLAIN
    sdk: tuple[str, ...] = ()
    """Flags that count only where the target is on that platform."""
    warnings: tuple[str, ...] = ()
    """The project's own, kept only if some are errors."""

    def extended(self, extra: "Flags") -> "Flags":
        """With the user's -I, -D and --std, which win."""
        fits = ("++" in extra.standard) == (self.language == "c++")
        return replace(
            self,
            standard=extra.standard if extra.standard and fits else self.standard,
            folders=tuple(dict.fromkeys((*extra.folders, *self.folders))),
            macros=tuple(m for m in (*self.macros, *extra.macros) if not _LIBCXX_CHECKS.match(m)),
        )

    def features_for(self, target: Target) -> list[str]:
        if target.is_x86:
            return [flag for flag in self.features if _is_x86(flag)]
        known = {"armv": _ARM_FEATURE, "wasm": _WASM_FEATURE}.get(target.triple[:4])
        return [flag for flag in self.features if known and known.fullmatch(flag)]

    def search_path(self) -> list[str]:
        return [path for wanted in _FOLDER_FLAGS for flag, path in self.folders if flag == wanted]


def include_folders(folders: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Another C library must not hide the bundled one, so it goes last or is left out."""
    real = ((flag, os.path.realpath(path)) for flag, path in folders)
    kept = ((flag, path) for flag, path in real if not _HOST_ONLY.match(path) or "python" in path)
    return tuple(dict.fromkeys(("-idirafter" if _has_libc(p) else f, p) for f, p in kept))


def _has_libc(folder: str) -> bool:
    return folder in HOST_FOLDERS or bool(_SYSROOT.search(folder))


def read_flags(arguments: Sequence[str], directory: str) -> Flags:
    """`arguments` begin with the compiler, or with launchers such as ccache before it."""
    driver = drivers.identify(arguments, directory)
    arguments = [drivers.as_gcc(argument, driver) for argument in arguments]
    language = "c++" if driver.is_cxx else ""
    standard = ""
    folders, macros, forced, dialect, features, warnings = [], [], [], [], [], []
    for flag, value in _options(arguments):
        if flag in _FOLDER_FLAGS:
            folders.append((flag, os.path.join(directory, value)))
        elif flag in ("-D", "-U"):
            macros.append(flag + value)
        elif flag in ("-include", "-imacros", "-include-pch"):
            forced += _forced_header(flag, value, directory)
        elif flag == "-x":
            language = value if _LANGUAGE.fullmatch(value) else language
        elif flag.startswith(("-std=", "--std=")):
            standard = flag.partition("=")[2].replace("++latest", "++23").replace("latest", "23")
        elif flag == "-pthread":
            macros.append("-D_REENTRANT")
        elif re.fullmatch(r"-fopenmp(?:=\w+)?", flag):
            # As plain loops, parallel regions stay under the checks that come before them.
            macros.append("-D_OPENMP=201511")
        elif _DIALECT.fullmatch(flag):
            dialect.append(flag)
        elif _is_x86(flag) or _ARM_FEATURE.fullmatch(flag) or _WASM_FEATURE.fullmatch(flag):
            features.append(flag)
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
        tuple(features),
        driver.platform,
        tuple(_sdk_flags(driver, arguments)),
        tuple(warnings) if fatal and "-w" not in warnings else (),
    )


def _is_x86(flag: str) -> bool:
    if flag == "-march=native":
        return platform.machine().lower() in ("x86_64", "amd64")
    return bool(_X86_FEATURE.fullmatch(flag) or _X86_CPU.fullmatch(flag))


def _sdk_flags(driver: drivers.Driver, arguments: Sequence[str]) -> Iterator[str]:
    for folder in driver.sdk_folders:
        yield from ("-idirafter", folder)
    if driver.android_api:
        yield f"-D__ANDROID_MIN_SDK_VERSION__={driver.android_api}"
    if driver.platform is Platform.EMSCRIPTEN and "-pthread" in arguments:
        yield "-D__EMSCRIPTEN_PTHREADS__"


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
        return list(filter(os.path.isfile, (stem, stem + ".h", stem + ".hpp")))[:1]
    return [path if os.path.isfile(path) else name]
