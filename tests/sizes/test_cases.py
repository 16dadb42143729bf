"""Every `expect:` mark in cases/ holds. The marks are model-labelled.

A rule's name must fire on the line; `any` needs an error or a warning; `none` allows notes only;
`nothing` allows no finding. No line without a mark may get an error or a warning.
"""

import re
from pathlib import Path

import pytest

from harness import EIGEN, check

CASES = Path(__file__).parent / "cases"
WITH_EIGEN = [pytest.mark.needs("eigen"), pytest.mark.slow]


def broken_marks(path, run):
    broken = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        here = [f for f in run.findings() if f["location"]["line"] == number]
        fired = {f["rule"] for f in here}
        alarms = {f["rule"] for f in here if f["severity"] != "note"}
        mark = found[1] if (found := re.search(r"expect: ([\w-]+)", line)) else "none"
        holds = {"any": bool(alarms), "none": not alarms, "nothing": not fired}
        if not holds.get(mark, mark in fired):
            broken.append(f"{number}: got {sorted(fired)}: {line}")
    return broken


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("patterns.cc", "x86"),
        ("axis_split.h", "x86"),
        ("guards.c", "x86"),
        ("uses.c", "x86"),
        ("arithmetic.c", "x86"),
        ("decoders.c", "x86"),
        pytest.param("library.cc", "x86", marks=pytest.mark.slow),
        ("win64.c", "win64"),
        ("x86_64.c", "x86_64"),
        *(
            pytest.param("guards.c", arch, marks=pytest.mark.slow)
            for arch in ("armv7", "riscv32", "wasm32", "x86-windows")
        ),
        *(
            pytest.param("patterns.cc", arch, marks=pytest.mark.slow)
            for arch in ("armv7", "riscv32", "wasm32")
        ),
        *(
            pytest.param(path.name, "x86", marks=WITH_EIGEN)
            for path in [*sorted(CASES.glob("layer_norm*.cc")), CASES / "operators.cc"]
        ),
    ],
)
def test_every_mark_holds(name, arch):
    flags = ["-I", EIGEN, "--std", "c++20"] if "<Eigen/" in (CASES / name).read_text() else []
    run = check("build-check", name, "--arch", arch, *flags, cwd=CASES)
    assert run.report["unchecked"] == []
    assert {f["location"]["path"] for f in run.findings()} <= {name}
    broken = broken_marks(CASES / name, run)
    assert not broken, "\n".join(broken)
    assert run.status == bool(run.alarms())
