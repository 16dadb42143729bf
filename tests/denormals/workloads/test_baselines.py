"""A baseline over real runs of bench-denormals."""

import json
import sys

import pytest

from harness import check

pytestmark = pytest.mark.usefixtures("traps")

SCRIPT = """import time, numpy as np
a = np.full(200_000, 1e-40, np.float32)
def old():
    return np.sqrt(a * np.float32(0.5))
def new():
    return np.sqrt(a * np.float32(0.25))
def step():
    for _ in range(20):
        old()
"""


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / "s.py").write_text(SCRIPT)

    def run(*args, folder=".", **options):
        quiet = ("--budget", "1", "--ignore", "denormal-slowdown")
        flags = (*quiet, "--baseline", tmp_path / "b.json")
        return check("bench-denormals", *flags, *args, cwd=tmp_path / folder, **options)

    return run


@pytest.mark.slow
def test_a_program_is_the_same_from_any_folder_and_from_the_config(bench, tmp_path):
    (tmp_path / "s.py").write_text(
        SCRIPT + "start = time.process_time()\nwhile time.process_time() < start + 0.2: step()\n"
    )
    bench("--update-baseline", "--", sys.executable, "s.py")
    program = json.dumps([sys.executable, "s.py"])
    (tmp_path / "opcheck.toml").write_text(f"[bench-denormals]\nprogram = {program}\n")
    for run in (bench("--", sys.executable, "../s.py", folder="sub"), bench(folder="sub")):
        assert run.alarms() == []
        assert run.report["gate"]["baselined"]


def test_exposure_is_known_by_the_users_function(bench, tmp_path):
    bench("--update-baseline", "--call", "s.py:step")
    entries = json.loads((tmp_path / "b.json").read_text())["entries"]
    assert [(e["subject"], e["count"]) for e in entries] == [("s.py:step: old (s.py)", 1)]
    (tmp_path / "s.py").write_text(SCRIPT.replace("        old()", "        old(), new()"))
    assert {f["subject"] for f in bench("--call", "s.py:step").alarms()} == {
        "s.py:step: new (s.py)"
    }
