"""The clang inside the ziglang package, and the flags that point it at a target's headers.

`zig clang` is the plain driver. `zig cc` would add these flags itself, but it has no
-fsyntax-only, builds a C library on first use, and drops warnings when its cache hits.
"""

import functools
import importlib.util
from pathlib import Path

from opcheck.errors import OpcheckError
from opcheck.sizes.targets import Target


@functools.cache
def zig() -> Path:
    """The zig executable, which is also `zig clang` and `zig ld.lld`."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise OpcheckError("build-check needs clang from the ziglang package: reinstall opcheck")
    return Path(spec.origin).with_name("zig")


def clang(target: Target, *, cxx: bool = False) -> list[str]:
    """The start of a command that compiles for `target`, and sees none of this host's headers."""
    library = zig().parent / "lib"
    folders = [library / "include", *(library / "libc/include" / name for name in target.headers)]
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


def _libc_macros(target: Target) -> list[str]:
    if target.is_windows:
        return ["__MSVCRT_VERSION__=0xE00", "__CRT__NO_INLINE"]
    if "wasi" in target.triple:
        return [f"_WASI_EMULATED_{part}" for part in ("MMAN", "SIGNAL", "PROCESS_CLOCKS", "GETPID")]
    return ["__GLIBC_MINOR__=38"]


def _libcxx_macros(target: Target) -> list[str]:
    """zig ships libc++ without its __config_site."""
    settings = {
        "ABI_VERSION": 1,
        "ABI_NAMESPACE": "__1",
        "HAS_THREADS": 1,
        "HAS_THREAD_API_PTHREAD": int(not target.is_windows),
        "HAS_MONOTONIC_CLOCK": 1,
        "HAS_TERMINAL": 1,
        "HAS_MUSL_LIBC": int("wasi" in target.triple),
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
    }
    return [f"_LIBCPP_{name}={value}" for name, value in settings.items()]
