"""dtype-audit --call, end to end."""

import runpy
from pathlib import Path

import pytest

from harness import check

OPS = Path(__file__).parent / "cases" / "ops.py"
EXPECT = runpy.run_path(str(OPS))["EXPECT"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECT)
def test_each_planted_fault_gets_its_rule(name):
    op, dtype, rule = EXPECT[name]
    narrowed = ("--dtype", dtype) if dtype else ()
    run = check("dtype-audit", "--call", f"{OPS}:{name}", "--op", op, *narrowed)
    rules = {finding["rule"] for finding in run.alarms()}
    assert run.status == (1 if rule else 0)
    assert rule in rules if rule else not rules
