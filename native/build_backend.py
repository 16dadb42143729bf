"""scikit-build-core, with ziglang as the C compiler where there is no gcc or clang.

With OPCHECK_PLATFORM set to a key of `_CROSS_TARGETS`, it builds a wheel for that platform.
"""

import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, list[str] | str]

_ZIGLANG = "ziglang>=0.17.1,<0.18"
# A wheel's platform tag: zig's target, and CMake's system and processor.
_CROSS_TARGETS = {
    "manylinux_2_28_x86_64": ("x86_64-linux-gnu.2.28", "Linux", "x86_64"),
    "manylinux_2_28_aarch64": ("aarch64-linux-gnu.2.28", "Linux", "aarch64"),
    "win_amd64": ("x86_64-windows-gnu", "Windows", "AMD64"),
}
_wheel_platform = os.environ.get("OPCHECK_PLATFORM")
if _wheel_platform:
    if _wheel_platform not in _CROSS_TARGETS:
        sys.exit(f"OPCHECK_PLATFORM must be one of {', '.join(_CROSS_TARGETS)}")
    # For every hook: pip prepares the metadata first, and its tag must match the wheel's.
    os.environ["_PYTHON_HOST_PLATFORM"] = _wheel_platform

_has_compiler = os.environ.get("CC") or any(map(shutil.which, ("cc", "gcc", "clang")))
# On Windows, MSVC lacks the builtins that the kernels use, and gcc misaligns AVX stack slots.
_uses_zig = bool(_wheel_platform) or sys.platform == "win32" or not _has_compiler
if _uses_zig:
    os.environ["CMAKE_GENERATOR"] = "Ninja"


def _with_compiler(settings: Settings | None) -> Settings | None:
    if not _uses_zig:
        return settings
    ziglang = importlib.util.find_spec("ziglang")
    if ziglang is None or ziglang.origin is None:
        sys.exit(f"opcheck needs a C compiler to build: pip install '{_ZIGLANG}'")
    zig = Path(ziglang.origin).with_name("zig.exe" if sys.platform == "win32" else "zig").as_posix()
    # Unless told otherwise, zig uses every instruction of the CPU that it runs on.
    compiler = [zig, "cc", "-mcpu=baseline"]
    defines = {"WITH_ZIG": "ON", "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF"}
    if _wheel_platform:
        target, system, processor = _CROSS_TARGETS[_wheel_platform]
        compiler.append(f"--target={target}")
        defines |= {"CMAKE_SYSTEM_NAME": system, "CMAKE_SYSTEM_PROCESSOR": processor}
    if defines.get("CMAKE_SYSTEM_NAME", platform.system()) == "Windows":
        defines["CMAKE_RC_COMPILER"] = zig  # CMake insists on one, though nothing here uses it.
    defines["CMAKE_C_COMPILER"] = ";".join(compiler)
    return {f"cmake.define.{name}": value for name, value in defines.items()} | (settings or {})


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + [_ZIGLANG] * _uses_zig


def get_requires_for_build_editable(config_settings: Settings | None = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + [_ZIGLANG] * _uses_zig


def build_wheel(
    folder: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(folder, _with_compiler(config_settings), metadata_directory)


def build_editable(
    folder: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return build.build_editable(folder, _with_compiler(config_settings), metadata_directory)
