"""No file that was given, or that lies in a checked folder, passes without being looked at."""

import subprocess

import pytest

CUT = "size_t f(int64_t n) { return n; }\n"
STANDALONE = "#include <stddef.h>\n#include <stdint.h>\n" + CUT


def paths(alarms):
    return [path for _, path, _ in alarms]


def test_a_tracked_file_is_checked_though_gitignore_matches_it(project):
    for name in ("gen/tracked.c", "gen/untracked.c", "scratch.c"):
        project.write(name, CUT)
    project.write(".gitignore", "gen/\n")
    hook = project.write("hook", f"#!/bin/sh\ntouch {project.root}/ran\n")
    hook.chmod(0o755)
    for command in ("init -q", "add -f gen/tracked.c", f"config core.fsmonitor {hook}"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.write(".git/info/exclude", "scratch.c\n")
    assert paths(project.alarms()) == ["gen/tracked.c"]
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_a_linked_folder_is_walked_once(project):
    shared = project.write("../shared/a.c", CUT).parent.resolve()
    (project.root / "linked").symlink_to(shared)
    (shared / "loop").symlink_to(shared)
    (project.root / "everything").symlink_to("/")
    run = project.check()
    assert [f["location"]["path"] for f in run.alarms()] == [str(shared / "a.c")]
    assert [row["subject"] for row in run.table("coverage")] == ["everything"]


@pytest.mark.slow
def test_modules_sketches_and_fragments_are_checked(project):
    module = "module;\n#include <stdint.h>\n#include <stddef.h>\nexport module m;\nexport " + CUT
    project.write("a.cppm", module)
    project.write("b.ixx", module)
    project.write("c.ino", CUT)
    project.write("d.inl", STANDALONE)
    project.write("e.tpp", "inline size_t f(dim n) { return n; }\n")
    project.write("e.hpp", 'typedef int64_t dim;\n#include "e.tpp"\n')
    (project.root / ".git").mkdir()
    names = ["a.cppm", "b.ixx", "c.ino", "d.inl", "e.tpp"]
    assert paths(project.alarms()) == paths(project.alarms(*names)) == names


@pytest.mark.slow
def test_one_named_file_that_cannot_be_checked_does_not_stop_the_others(project):
    project.write("a.c", CUT)
    project.write("b.cppm", "export module b;\nimport absent;\n")
    project.write("k.cu", "")
    project.write("notes.txt", "")
    run = project.check("a.c", "b.cppm", "k.cu", "notes.txt")
    assert (run.status, len(run.alarms())) == (2, 1)
    reasons = {entry["subject"]: entry["reason"] for entry in run.report["unchecked"]}
    assert reasons.keys() == {"b.cppm", "k.cu", "notes.txt"}
    assert "imports a C++ module" in reasons["b.cppm"]


@pytest.mark.parametrize("given", ["k.cu", "."])
def test_a_run_that_judged_nothing_does_not_pass(project, given):
    project.write("k.cu", "")
    run = project.check(given)
    assert run.status == 2
    assert run.report["unchecked"] == [{"subject": "k.cu", "reason": "CUDA is not checked"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "user", [None, '#include "img.h"\n', '#define IMG_IMPLEMENTATION\n#include "img.h"\n']
)
def test_a_single_header_library_is_checked_with_its_code(project, user):
    project.write(
        "img.h",
        f"#ifndef IMG_H\n#define IMG_H\n#endif\n#ifdef IMG_IMPLEMENTATION\n{CUT}#endif\n"
        "#ifndef IMG_OTHER_IMPLEMENTATION\n#else\n#error not this one\n#endif\n",
    )
    if user:
        project.write("main.c", user)
    assert project.alarms() == [("size-truncation", "img.h", 7)]


def test_a_source_that_the_database_lacks_takes_the_nearest_entrys_flags(project):
    project.write("src/old.c", "")
    project.write("tools/old.c", "")
    project.write("src/new.c", "size_t f(WIDE n) { return n; }\n")
    project.write("src/windows.c", "#include <windows.h>\n")
    project.database(
        ("tools/old.c", "cc -DWIDE=int32_t tools/old.c"),
        ("src/old.c", "cc -DWIDE=int64_t src/old.c"),
    )
    run = project.check()
    assert (run.status, [f["location"]["path"] for f in run.alarms()]) == (1, ["src/new.c"])
    assert [row["subject"] for row in run.table("coverage")] == ["src/windows.c"]


@pytest.mark.slow
def test_an_assert_guards_only_where_the_database_keeps_it(project):
    guarded = "size_t f(uint64_t n) { assert(n <= SIZE_MAX); return n; }\n"
    project.write("a.c", "#include <assert.h>\n" + guarded)
    project.write("test.c", "#ifdef NDEBUG\n#error the tests need NDEBUG off\n#endif\n")
    assert paths(project.alarms()) == ["a.c"]
    project.database(("a.c", "cc a.c"))
    assert project.alarms() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "header"),
    [
        ('#if __has_include("local.h")', "local.h"),
        ("#if __has_include(<sub/local.h>)", "inc/sub/local.h"),
        ('#define NAME "local.h"\n#if __has_include(NAME)', "local.h"),
    ],
)
def test_the_cache_misses_when_a_header_that_was_asked_for_appears(project, test, header):
    project.write("a.c", f"{test}\n{CUT}#endif\n")
    (project.root / "inc").mkdir()
    assert project.alarms("a.c", "-I", "inc") == []
    project.write(header, "")
    assert paths(project.alarms("a.c", "-I", "inc")) == ["a.c"]


@pytest.mark.slow
def test_a_source_that_an_if_empties_is_listed_and_does_not_pass_alone(project):
    project.write("a.c", f"#ifdef WITH_OGG\n{CUT}#endif\n")
    alone = project.check()
    assert alone.status == 2
    assert alone.report["unchecked"][0]["reason"].startswith("#if leaves out all its functions")
    project.write("b.c", "int g(void) { return 0; }\n")
    run = project.check()
    assert (run.status, run.table("coverage")) == (0, alone.report["unchecked"])


def test_what_cmake_only_tries_is_no_build_break(project):
    probe = "int long_is_wide[sizeof(long) == 8 ? 1 : -1];\n"
    project.write("cmake/wide.c", probe)
    project.write("a.c", "int a;\n")
    assert project.alarms() == [("build-break", "cmake/wide.c", 3)]
    project.write("cmake/Wide.cmake", "TRY_COMPILE(IS_WIDE ${CMAKE_BINARY_DIR} wide.c)\n")
    run = project.check()
    assert (run.status, [row["subject"] for row in run.table("coverage")]) == (0, ["cmake/wide.c"])
    assert project.alarms("cmake/wide.c") == [("build-break", "cmake/wide.c", 3)]
