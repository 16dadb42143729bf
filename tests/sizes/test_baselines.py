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


def test_a_warning_stays_accepted_as_a_break_comes_and_goes(project):
    project.write("a.c", CUT)
    project.check(UPDATE)
    project.write("a.c", BREAK + CUT)
    assert project.alarms() == [("build-break", "a.c", 3)]
    project.check(UPDATE)
    project.write("a.c", CUT)
    assert project.alarms() == []
    assert "holds 1 finding: 0 added, 2 dropped" in project.check(UPDATE).stderr


def test_a_part_of_the_project_keeps_the_rating_that_the_whole_gave(project):
    callers = "int at(int *, size_t), on(int *, size_t); void *malloc(size_t);\n"
    callers += "int g(int *p, int64_t n) {\n  size_t i = n;\n  return at(p, i) + on(p, i);\n}\n"
    project.write("a.c", callers)
    project.write("b.c", "int at(int *p, size_t i) { return p[i]; }\n")
    project.write("c.c", "int at(int *, size_t); int on(int *p, size_t i) { return at(p, i); }\n")
    project.check(UPDATE)
    recorded = (project.root / "b.json").read_text()
    for part in (["a.c"], ["a.c", "b.c"], ["a.c", "c.c"]):
        assert project.alarms(*part) == []
        project.check(*part, UPDATE)
        assert (project.root / "b.json").read_text() == recorded
    project.write("a.c", callers.replace("on(p, i)", "!malloc(i)"))
    assert project.alarms("a.c") == [("size-truncation", "a.c", 5)]


def test_an_update_for_one_target_keeps_a_renamed_files_entries_for_another(project):
    source = project.write("a.c", CUT)
    project.check("--arch=x86", "--arch=armv7", UPDATE)
    source.rename(project.root / "b.c")
    assert "holds 2 findings: 0 added, 0 dropped" in project.check(UPDATE).stderr
    assert project.alarms("--arch=armv7") == []


def test_a_headers_entry_is_dropped_only_by_a_run_that_looks_at_the_header(project):
    project.write("include/h.h", "static inline " + CUT)
    for name in ("a.c", "b.c"):
        project.write(name, '#include "include/h.h"\n')
    project.check(UPDATE)
    assert "0 dropped" in project.check("--exclude", "include", UPDATE).stderr
    project.write("a.c", "int x;\n")
    assert "0 dropped" in project.check("a.c", UPDATE).stderr
    assert project.alarms() == []
    project.write("include/h.h", "")
    assert "holds 0 findings" in project.check(UPDATE).stderr


def test_reformatting_stays_quiet(project):
    project.write("a.c", "void *malloc(size_t); void *f(int64_t n) { return malloc(n); }\n")
    project.check(UPDATE)
    project.write("a.c", "void *malloc(size_t);\nvoid *f(int64_t n)\n{\n return malloc(\n n );\n}")
    run = project.check()
    assert (run.status, run.report["gate"]["baselined"]) == (0, 1)


def test_a_part_of_a_repository_finds_the_headers_that_a_walk_finds(project):
    project.write("include/h.h", "static inline " + CUT)
    project.write("src/a.c", '#include "h.h"\n')
    project.check(UPDATE)
    assert project.alarms("src/a.c") == project.alarms("src") == []
    (project.root / ".git").rmdir()
    assert unchecked(project.check("src/a.c")) == ["src/a.c"]


@pytest.mark.parametrize("has_database", [False, True])
def test_a_named_header_that_needs_its_includer_is_checked_through_it(project, has_database):
    header = project.write("h.h", "static inline size_t f(dim n) { return n; }\n")
    project.write("a.c", "int x;\n")
    project.write("b.c", 'typedef int64_t dim;\n#include "h.h"\n')
    if has_database:
        project.database(("a.c", "cc a.c"), ("b.c", "cc b.c"))
    project.check(UPDATE)
    assert project.alarms("h.h") == []
    header.write_text(header.read_text() + "static inline size_t g(dim m) { return m; }\n")
    assert project.alarms("h.h") == [("size-truncation", "h.h", 4)]
    project.write("b.c", "int y;\n")
    assert unchecked(project.check("h.h")) == ["h.h"]


@pytest.mark.parametrize(
    ("flags", "condition"),
    [
        ("-DWIDE", "defined WIDE"),
        ("-I include", '__has_include("wide.h")'),
        ("--std c2x", "__STDC_VERSION__ > 201710L"),
    ],
)
def test_an_update_without_the_earlier_flags_keeps_what_they_showed(project, flags, condition):
    project.write("include/wide.h", "")
    project.write("src/a.c", f"#if {condition}\n{CUT}#endif\n")
    project.database(("src/a.c", "cc -std=c11 src/a.c"))
    assert "1 added" in project.check("src", *flags.split(), UPDATE).stderr
    assert "holds 1 finding: 0 added, 0 dropped" in project.check("src", UPDATE).stderr
    assert project.alarms("src", *flags.split()) == []
    project.write("src/a.c", "int x;\n")
    assert (
        "dropped size-truncation: src/a.c: f: return n (x86)" in project.check("src", UPDATE).stderr
    )
