import subprocess
from pathlib import Path

import pytest

import opcheck

SOURCE = Path(__file__).with_name("uses_header.c")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [
        ("cc -std=c99", ""),
        pytest.param("c++ -x c++ -std=c++11", "", marks=pytest.mark.needs("c++")),
        pytest.param(
            "aarch64-linux-gnu-gcc -static",
            "qemu-aarch64",
            marks=pytest.mark.needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ),
        pytest.param(
            "i686-linux-gnu-gcc -static -msse2 -mfpmath=sse",
            "qemu-i386",
            marks=pytest.mark.needs("i686-linux-gnu-gcc", "qemu-i386"),
        ),
    ],
)
def test_installed_header(tmp_path, compiler, emulator):
    program = tmp_path / "program"
    flags = [*WARNINGS, "-O2", "-I", opcheck.get_include()]
    subprocess.run([*compiler.split(), *flags, SOURCE, "-o", program], check=True)
    done = subprocess.run([*emulator.split(), program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
