import functools
import os
import subprocess
from pathlib import Path

import pytest

import opcheck
from opcheck.denormals.workloads.preload import Preload
from opcheck.kernels.threads import built_library
from opcheck.process import run

CASES = Path(__file__).parent / "cases"


@pytest.fixture(scope="session", autouse=True)
def library():
    return built_library("preload") or pytest.skip("needs Linux on x86-64 or AArch64")


@pytest.fixture(scope="session")
def cases():
    return CASES


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file of cases/, or any other."""

    @functools.cache
    def compiled(source, *flags, compiler="cc"):
        program = tmp_path_factory.mktemp("built") / Path(source).stem
        options = ["-O2", "-g", "-pthread", f"-I{opcheck.get_include()}"]
        subprocess.run(
            [compiler, *options, CASES / source, "-o", program, *flags, "-lm"], check=True
        )
        return program

    return compiled


@pytest.fixture(scope="session")
def sampled(library):
    """Runs a program with traps armed, for how it finished and its trace."""

    def run_sampled(*argv, library=library, mode=0):
        with Preload(library, mode, trapping=True) as preload:
            done = run([*map(os.fspath, argv)], timeout=120, env=preload.environment)
            return done, preload.read()

    return run_sampled


@pytest.fixture(scope="session")
def traps(sampled):
    if not sampled("true")[1].can_trap:
        pytest.skip("this machine cannot trap on subnormals")


@pytest.fixture(scope="session")
def marked():
    """The line of a case that holds some text."""

    def line_of(source, text):
        lines = (CASES / source).read_text().splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return number

    return line_of
