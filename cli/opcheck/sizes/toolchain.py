"""The clang inside the ziglang package, and the flags that point it at a target's headers.

`zig clang` is the plain driver. `zig cc` would add these flags itself, but it has no
-fsyntax-only, builds a C library on first use, and drops warnings when its cache hits.
"""

import functools
import importlib.util
import sys
from pathlib import Path

from opcheck.errors import OpcheckError
from opcheck.sizes.targets import Platform, Target

SHIMS = Path(__file__).parent / "shims"
"""Small headers that stand in for those that zig lacks."""


@functools.cache
def zig() -> Path:
    """The zig executable, which is also `zig clang` and `zig ld.lld`."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise OpcheckError("build-check needs clang from the ziglang package: reinstall opcheck")
    return Path(spec.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


def clang(target: Target, *, cxx: bool = False) -> list[str]:
    """The start of a command that compiles for `target`, and sees none of this host's headers."""
    library = zig().parent / "lib"
    folders = [*_shims(target), library / "include", *libc_folders(target)]
    macros = _libc_macros(target)
    if cxx:
        folders = [library / "libcxx/include", library / "libcxxabi/include", *folders]
        macros += _libcxx_macros(target)
    return [
        *(str(zig()), "clang", "--no-default-config", "-target", target.triple),
        *target.cpu_flags,
        "-nostdinc",
        *(f"-D{macro}" for macro in macros),
        *(flag for folder in folders for flag in ("-isystem", str(folder))),
    ]


def libc_folders(target: Target) -> list[Path]:
    return [zig().parent / "lib/libc/include" / name for name in target.headers]


def is_bundled(path: str) -> bool:
    """Whether a real path lies among the headers that come with opcheck."""
    return path.startswith(_bundled_folders())


@functools.cache
def _bundled_folders() -> tuple[str, str]:
    return str(zig().resolve().parent), str(SHIMS.resolve())


def _shims(target: Target) -> list[Path]:
    if target.platform in (Platform.EMSCRIPTEN, Platform.ANDROID):
        return [SHIMS / target.platform.lower()]
    return [SHIMS / "i386"] if target.triple == "i386-unknown-linux-gnu" else []


def _libc_macros(target: Target) -> list[str]:
    if target.platform is Platform.EMSCRIPTEN:
        return ["EMSCRIPTEN", "__EMSCRIPTEN_major__=4", "__EMSCRIPTEN_minor__=0"]
    if target.platform is Platform.ANDROID:
        api = ["__ANDROID_MIN_SDK_VERSION__=24", "__ANDROID_API__=__ANDROID_MIN_SDK_VERSION__"]
        return ["__GLIBC_MINOR__=38", "ANDROID", *api]
    if target.is_windows:
        return ["__MSVCRT_VERSION__=0xE00", "__CRT__NO_INLINE"]
    if "wasi" in target.triple:
        return [f"_WASI_EMULATED_{part}" for part in ("MMAN", "SIGNAL", "PROCESS_CLOCKS", "GETPID")]
    return ["__GLIBC_MINOR__=38"]


_KEPT_BY_GCC = (
    *(f"CXX17_REMOVED_{name}" for name in ("AUTO_PTR", "BINDERS", "RANDOM_SHUFFLE")),
    *(f"CXX17_REMOVED_{name}" for name in ("UNARY_BINARY_FUNCTION", "UNEXPECTED_FUNCTIONS")),
    *(f"CXX20_REMOVED_{name}" for name in ("NEGATORS", "TYPE_TRAITS", "UNCAUGHT_EXCEPTION")),
)
"""The standard has removed these, but libstdc++ has not, so code that builds still uses them."""


def _libcxx_macros(target: Target) -> list[str]:
    """zig ships libc++ without its __config_site."""
    settings = {
        "ABI_VERSION": 1,
        "ABI_NAMESPACE": "__1",
        "HAS_THREADS": 1,
        "HAS_THREAD_API_PTHREAD": int(not target.is_windows),
        "HAS_MONOTONIC_CLOCK": 1,
        "HAS_TERMINAL": 1,
        "HAS_MUSL_LIBC": int("generic-musl" in target.headers),
        "HAS_VENDOR_AVAILABILITY_ANNOTATIONS": 0,
        "HAS_FILESYSTEM": 1,
        "HAS_RANDOM_DEVICE": 1,
        "HAS_LOCALIZATION": 1,
        "HAS_UNICODE": 1,
        "HAS_WIDE_CHARACTERS": 1,
        "HAS_TIME_ZONE_DATABASE": int("linux" in target.triple),
        "PSTL_BACKEND_SERIAL": 1,
        "DISABLE_VISIBILITY_ANNOTATIONS": 1,
        "HARDENING_MODE": "_LIBCPP_HARDENING_MODE_NONE",
        "ASSERTION_SEMANTIC_DEFAULT": "_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
        **{f"ENABLE_{feature}": 1 for feature in _KEPT_BY_GCC},
    }
    return [f"_LIBCPP_{name}={value}" for name, value in settings.items()]
