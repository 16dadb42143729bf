"""native/ in the builds that Python cannot load."""

import os
import subprocess
import sys

import pytest

from harness import ROOT
from opcheck.kernels import isas

CMAKE = [sys.executable, "-m", "cmake"]
STRICT = "-Werror"


def configure(folder, *options, **env):
    command = [*CMAKE, "-S", ROOT / "native", "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)


def build(folder, *options, target="all", **env):
    configured = configure(folder, *options, **env)
    assert configured.returncode == 0, configured.stderr
    subprocess.run([*CMAKE, "--build", folder, "--target", target], check=True)
    return folder / "tests" / "check_kernels"


def checked_isas(*command):
    return subprocess.check_output(command, text=True).split()


@pytest.mark.slow
def test_under_address_and_undefined_behaviour_sanitizers(tmp_path):
    program = build(
        tmp_path,
        "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
        CFLAGS=f"{STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all",
    )
    assert checked_isas(program) == list(isas.AVAILABLE)


@pytest.mark.parametrize(
    ("triple", "emulator", "vectors"),
    [
        pytest.param(
            triple, emulator, vectors, marks=pytest.mark.needs(f"{triple}-gcc", emulator), id=triple
        )
        for triple, emulator, vectors in [
            ("aarch64-linux-gnu", "qemu-aarch64", "neon"),
            ("i686-linux-gnu", "qemu-i386", "sse2"),
        ]
    ],
)
def test_other_architectures(tmp_path, triple, emulator, vectors):
    program = build(
        tmp_path,
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
        f"-DCMAKE_SYSTEM_PROCESSOR={triple.partition('-')[0]}",
        CC=f"{triple}-gcc",
        CFLAGS=STRICT,
    )
    assert checked_isas(emulator, program)[:2] == ["scalar", vectors]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["aarch64", "x86_64"])
def test_portable_part_compiles_for_macos(tmp_path, arch):
    build(
        tmp_path,
        "-DCMAKE_SYSTEM_NAME=Darwin",
        "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
        "-DCMAKE_INSTALL_NAME_TOOL=true",
        f"-DCMAKE_C_COMPILER={sys.executable};-m;ziglang;cc;-target;{arch}-macos",
        target="kernels",
        CFLAGS=STRICT,
    )
    objects = [path.read_bytes()[:4] for path in tmp_path.glob("src/**/*.o")]
    assert set(objects) == {bytes.fromhex("cffaedfe")}


@pytest.mark.parametrize(
    ("variable", "flag"), [("CFLAGS", "-ffast-math"), ("LDFLAGS", "-Ofast")], ids=str
)
def test_flags_that_would_turn_flushing_on_are_refused(tmp_path, variable, flag):
    configured = configure(tmp_path, **{variable: f"-g {flag}"})
    assert configured.returncode != 0
    assert f"remove {flag}" in " ".join(configured.stderr.split())
