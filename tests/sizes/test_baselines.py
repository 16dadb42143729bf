"""A baseline over real runs of build-check, whole and partial."""

import pytest

CUT = "size_t f(int64_t n) {\n  return n;\n}\n"
BREAK = '_Static_assert(sizeof(long) == 8, "wide");\n'
UPDATE = "--update-baseline"


@pytest.fixture
def project(project):
    (project.root / ".git").mkdir()
    project.write("opcheck.toml", 'baseline = "b.json"\n')
    return project


def unchecked(run):
    return [item["subject"] for item in run.report["unchecked"]]


def test_a_break_that_is_left_out_leaves_each_file_that_it_stops_unchecked(project):
    project.write("wide.h", BREAK)
    project.write("a.c", '#include "wide.h"\n')
    project.write("b.c", '#include "wide.h"\n')
    fresh = project.check("--no-config")
    assert (fresh.status, unchecked(fresh)) == (1, [])
    runs = [project.check(*a.split()) for a in (UPDATE, "", "--no-config --ignore build-break")]
    project.write("wide.h", "// opcheck: ignore[build-break]\n" + BREAK)
    for run in (*runs, project.check("--no-config")):
        assert (run.status, unchecked(run)) == (2, ["a.c (x86)", "b.c (x86)"])


def test_a_break_that_stops_no_analysis_can_be_accepted(project):
    project.write("a.cc", "void f(uint64_t n) { size_t shape[] = {n}; }\n")
    run = project.check(UPDATE)
    assert (run.status, run.report["gate"]["baselined"]) == (0, 1)


def test_a_warning_stays_accepted_as_a_break_goes_and_comes(project):
    project.write("a.c", BREAK + CUT)
    project.check(UPDATE)
    project.write("a.c", CUT)
    assert project.alarms() == []
    assert "holds 1 finding: 0 added, 1 dropped" in project.check(UPDATE).stderr
    project.write("a.c", BREAK + CUT)
    assert project.alarms() == [("build-break", "a.c", 3)]
