"""The static verdict, against what really happens when each library is loaded."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.denormals.libs.elf import Image
from opcheck.denormals.libs.startup import Flush, examine

HERE = Path(__file__).parent
CASES = re.findall(r"if defined ((?:FIRES|SILENT)_\w+)", (HERE / "constructors.c").read_text())
NATIVE = platform.machine()
CROSS = "aarch64-linux-gnu-gcc"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined", "-target"]
NO_UNWIND = "-fno-asynchronous-unwind-tables -fno-unwind-tables"

slow = pytest.mark.slow
emulated = pytest.mark.needs(CROSS, "qemu-aarch64")
COMPILERS = {
    "gcc": (["gcc"], NATIVE),
    "clang": ([*ZIG, f"{NATIVE}-linux-gnu.2.34"], NATIVE),
    "arm-gcc": ([CROSS], "aarch64"),
    "arm-clang": ([*ZIG, "aarch64-linux-gnu.2.34"], "aarch64"),
}


def really_flush(libraries, arch, folder):
    compiler, runner = "gcc", []
    if arch != NATIVE:
        compiler, runner = CROSS, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    subprocess.run(
        [compiler, HERE / "loader.c", "-o", folder / "loader", "-lm", "-ldl"], check=True
    )
    lines = subprocess.check_output([*runner, folder / "loader", *libraries], text=True).split()
    return [line == "flushes" for line in lines]


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-O0"),
        ("gcc", "-O2"),
        pytest.param("gcc", f"-Os -fstack-protector-all {NO_UNWIND}", marks=slow),
        pytest.param("gcc", "-O3 -fno-plt -Wl,-z,now", marks=slow),
        pytest.param("clang", "-O0", marks=slow),
        pytest.param("clang", "-O2", marks=slow),
        pytest.param("arm-gcc", "-O0", marks=[slow, emulated]),
        pytest.param("arm-gcc", "-O2 -mbranch-protection=standard", marks=emulated),
        pytest.param("arm-gcc", f"-Os -fstack-protector-all {NO_UNWIND}", marks=[slow, emulated]),
        pytest.param("arm-clang", "-O0", marks=[slow, emulated]),
        pytest.param("arm-clang", "-O2", marks=[slow, emulated]),
    ],
)
def test_stripped_libraries_are_judged_as_they_behave(compiler, flags, tmp_path):
    command, arch = COMPILERS[compiler]
    libraries = [tmp_path / f"{case}.so" for case in CASES]
    for case, library in zip(CASES, libraries, strict=True):
        options = [*flags.split(), "-w", "-shared", "-fPIC", "-s", f"-D{case}"]
        subprocess.run(
            [*command, *options, HERE / "constructors.c", "-o", library, "-lm"], check=True
        )
    expected = [case.startswith("FIRES") for case in CASES]
    assert really_flush(libraries, arch, tmp_path) == expected

    verdicts = [examine([Image(library)]) for library in libraries]
    wrong = {
        case: verdict
        for case, verdict, fires in zip(CASES, verdicts, expected, strict=True)
        if not (isinstance(verdict, Flush) if fires else verdict is None)
    }
    assert wrong == {}
