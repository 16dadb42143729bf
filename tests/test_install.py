"""Real installs, each used outside the checkout."""

import itertools
import os
import shutil
import subprocess

import pytest

from harness import ROOT, UV, interpreter

pytestmark = [pytest.mark.slow, pytest.mark.needs("uv", "git")]

# Between them these cover each source, installer and Python. `make test-installs` runs the rest.
ALWAYS = [("wheel", "pip", "3.13"), ("git", "uv", "3.11")]
MATRIX = [
    pytest.param(*case, marks=[] if case in ALWAYS else [pytest.mark.installs])
    for case in itertools.product(["wheel", "sdist", "git"], ["pip", "uv"], ["3.11", "3.13"])
]


def run(*argv, cwd=None, status=0, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.strip()


def source(kind, folder):
    if kind == "git":
        return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT)}"
    # With no option, uv builds the wheel from the sdist, which shows that it is complete.
    run(*UV, "build", *(["--sdist"] if kind == "sdist" else []), "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl" if kind == "wheel" else "*.tar.gz"))


@pytest.fixture
def folder(tmp_path):
    """With a space, which the loader does not take in LD_PRELOAD. Too large to keep."""
    folder = tmp_path / "my tools é"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


def assert_three_commands_work(opcheck, cwd):
    (cwd / "cut.c").write_text("#include <stdlib.h>\nvoid *f(long long n) { return malloc(n); }")
    assert "dot" in run(opcheck, "bench-denormals", "--kernel", "dot", "--budget", "0.1", cwd=cwd)
    audit = run(opcheck, "dtype-audit", "--op", "sum", "--dtype", "f16", cwd=cwd)
    assert "narrow-accumulator" in audit
    assert "size-truncation" in run(opcheck, "build-check", "cut.c", cwd=cwd, status=1)
    assert "605032704" in run(opcheck, "build-check", "--shape", "70000,70000", cwd=cwd, status=1)


@pytest.mark.parametrize(("kind", "installer", "version"), MATRIX)
def test_install(folder, kind, installer, version):
    package, python = source(kind, folder), interpreter(version)
    if installer == "pip":
        run(python, "-m", "venv", folder / "env")
        run(folder / "env/bin/python", "-m", "pip", "install", "--no-compile", package)
    else:
        places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "env/bin")}
        run(*UV, "tool", "install", "--python", python, package, **places)
    assert_three_commands_work(folder / "env/bin/opcheck", folder)


def test_the_lowest_versions_that_pyproject_allows(folder):
    run(*UV, "venv", "--python", interpreter("3.11"), folder / "env")
    install = [*UV, "pip", "install", "--python", folder / "env", "--resolution", "lowest-direct"]
    run(*install, "-r", ROOT / "pyproject.toml", "--all-extras")
    run(*install, "--no-deps", source("wheel", folder))
    opcheck = folder / "env/bin/opcheck"
    assert_three_commands_work(opcheck, folder)
    run(opcheck, "bench-denormals", "--budget", "0.1", "--output", "page.html", cwd=folder)
    assert "<svg" in (folder / "page.html").read_text()
