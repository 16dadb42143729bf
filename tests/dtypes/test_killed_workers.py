"""A worker's death is never taken for an answer."""

import pytest

from harness import check

OPERATORS = """
import os, signal
import numpy as np

def killed_once(x, axis):
    if not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return np.max(x, axis=axis)

def killed_when_empty(x, axis):
    if x.size == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return np.max(x, axis=axis)
"""

FRAGILE_LIBRARY = """
import os
import numpy
from numpy import *

def asarray(x, *args, **kwargs):
    array = numpy.asarray(x, *args, **kwargs)
    return os._exit(7) if array.dtype == "float32" else array
"""


def audit(folder, name):
    (folder / "ops.py").write_text(OPERATORS)
    options = ["--call", f"ops.py:{name}", "--op", "max", "--dtype", "float32"]
    return check("dtype-audit", *options, cwd=folder)


def test_a_kill_from_outside_is_not_blamed_on_the_operator(tmp_path):
    run = audit(tmp_path, "killed_once")
    assert (tmp_path / "killed").exists()
    assert (run.status, run.alarms()) == (0, [])


@pytest.mark.slow
def test_a_kill_that_recurs_is_a_crash(tmp_path):
    assert {f["rule"] for f in audit(tmp_path, "killed_when_empty").alarms()} == {"crash"}


def test_dying_while_making_an_array_is_not_a_missing_dtype(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE_LIBRARY)
    run = check("dtype-audit", "fragile", "--op", "max", env={"PYTHONPATH": str(tmp_path)})
    assert run.status == 2
    assert "float32, the process exited with status 7" in run.report["unchecked"][0]["reason"]
