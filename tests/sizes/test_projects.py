"""Folders, compile databases, the cache, and what goes wrong with them."""

import os
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from harness import check

CUT = "size_t f(int64_t n) { return n; }\n"


def paths(alarms):
    return [path for _, path, _ in alarms]


def reasons(run):
    return {entry["subject"]: entry["reason"] for entry in run.report["unchecked"]}


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.slow
def test_a_walk_leaves_out_what_is_not_the_projects(project):
    for folder in ("src", "out", "src/gen", "env", "vendor", ".hidden"):
        project.write(f"{folder}/a.c", CUT)
    project.write("src/gen/kept.c", CUT)
    project.write(".gitignore", "\ufeffout/\r\n!\r\n")
    project.write("src/.gitignore", "gen/*\n!gen/kept.c\n")
    project.write("env/pyvenv.cfg", "")
    project.write("kernel.cu", "")
    project.write("plot.m", "x = 1;")
    assert paths(project.alarms("--exclude", "vendor")) == ["src/a.c", "src/gen/kept.c"]
    assert paths(project.alarms("out")) == ["out/a.c"]
    assert project.check().table("coverage") == [
        {"subject": "kernel.cu", "reason": "CUDA is not checked"}
    ]


def test_headers_are_checked_through_whatever_includes_them(project):
    project.write("outer.h", 'typedef int64_t dim;\n#include "inner.h"\n')
    project.write("inner.h", "static size_t f(dim n) { return n; }\n")
    project.write("a.c", 'typedef int64_t wide;\n#define NAME "computed.h"\n#include NAME\n')
    project.write("computed.h", "size_t f(wide n) { return n; }\n")
    project.write("b.c", '#if 0\n#include "skipped.h"\n#endif\n')
    project.write("skipped.h", "static " + CUT)
    assert paths(project.alarms()) == ["computed.h", "inner.h", "skipped.h"]


def test_linked_and_generated_files_are_the_projects_own(project):
    (project.root / "link.c").symlink_to(project.write("../elsewhere/real.c", CUT))
    project.write("parser.c", '#line 90 "parser.y"\n' + CUT)
    found = [(os.path.basename(path), line) for _, path, line in project.alarms()]
    assert sorted(found) == [("parser.c", 4), ("real.c", 3)]


@pytest.mark.slow
def test_an_excluded_header_is_a_library(project):
    project.write("third_party/lib.h", "static inline " + CUT)
    project.write("a.c", '#include "third_party/lib.h"\nsize_t g(int64_t n) { return f(n); }\n')
    assert paths(project.alarms()) == ["third_party/lib.h"]
    assert paths(project.alarms("--exclude", "third_*/")) == ["a.c"]


@pytest.mark.slow
def test_a_walk_finds_the_projects_own_include_folder(project):
    project.write("include/ops/dims.h", "typedef int64_t dim;\n")
    project.write("src/a.c", "#include <ops/dims.h>\nsize_t f(dim n) { return n; }\n")
    assert project.alarms() == [("size-truncation", "src/a.c", 4)]


def test_the_include_folder_beside_a_source_folder_is_no_library(project):
    project.write("include/ops/dims.h", "static inline " + CUT)
    project.write("include/ops/other.h", "static inline " + CUT)
    project.write("vendor/lib.h", "static inline " + CUT.replace(" f(", " g("))
    project.write("src/a.c", "#include <ops/dims.h>\n#include <lib.h>\n")
    project.database(("src/a.c", "cc -Iinclude -Ivendor src/a.c"))
    assert project.alarms("src") == [("size-truncation", "include/ops/dims.h", 3)]


def test_include_define_and_std_reach_the_compiler(project):
    project.write("inc/dims.h", "typedef WIDE dim;\n")
    project.write(
        "a.cc",
        '#include "dims.h"\nconsteval int one() { return 1; }\nsize_t f(dim n) { return n; }\n',
    )
    project.write("b.c", "int plain;\n")
    assert project.alarms("a.cc", "b.c", "-I", "inc", "-DWIDE=int64_t", "--std", "C++20") == [
        ("size-truncation", "a.cc", 5)
    ]


def test_one_files_failure_leaves_the_others_checked(project):
    project.write("good.c", CUT)
    project.write("missing.c", "#include <absent/header.h>\n")
    project.write("broken.c", "int f( {\n")
    project.write("utf16.c", CUT.encode("utf-16"))
    os.mkfifo(project.root / "pipe.c")
    run = project.check()
    assert (run.status, len(run.alarms()), run.report["checked"]) == (2, 1, ["good.c (x86)"])
    said = reasons(run)
    assert "the header absent/header.h was not found at missing.c:3" in said["missing.c"]
    assert "does not parse at broken.c:3" in said["broken.c"]
    assert "UTF-16" in said["utf16.c"]
    assert "not a regular file" in said["pipe.c"]


def test_a_name_that_leaves_the_language_open_is_tried_as_both(project):
    project.write("OLD.C", "int *p = (void *)0, new;\n" + CUT)
    project.write("neon.h", "#include <arm_neon.h>\n")
    assert paths(project.alarms()) == ["OLD.C"]
    (row,) = project.check().table("coverage")
    assert row == {
        "subject": "neon.h",
        "reason": "x86: it is written for Arm: check it with --arch armv7",
    }


def test_a_file_that_takes_too_long_is_unchecked(project):
    project.write("a.c", CUT)
    assert "raise --timeout" in reasons(project.check("--timeout", "0.001"))["a.c"]


def test_host_flags_in_a_database_neither_hide_nor_break_anything(project):
    project.write("flags.rsp", "-m64 '-DWIDE=long long'")
    project.write("pch.h", "typedef int64_t dim;\n")
    project.write("pch.h.gch", b"gpch for another compiler")
    project.write("pch.h.pch", b"CPCH for another target")
    bodies = {
        "response.c": "size_t f(WIDE n) { return n; }",
        "quiet.c": '#pragma GCC diagnostic ignored "-Wconversion"\n' + CUT,
        "gcc.c": CUT,
        "host.c": "#include <stdio.h>\n#include <stdlib.h>\n" + CUT,
        "openmp.c": "#include <omp.h>\n#ifdef _OPENMP\nomp_lock_t lock;\n" + CUT + "#endif",
        "gch.c": "size_t f(dim n) { return n; }",
        "pch.c": "size_t f(dim n) { return n; }",
        "msvc.c": "size_t f(WIDE n) { return n; }",
    }
    for name, body in bodies.items():
        project.write(name, body + "\n")
    project.database(
        ("response.c", "ccache /usr/bin/gcc -m64 @flags.rsp -c response.c -o response.o"),
        ("quiet.c", ["distcc", "cc", "-w", "-Werror", "-Wconversion", "-c", "quiet.c"]),
        ("gcc.c", "gcc -mcmodel=large -fno-gnu-unique -Wlogical-op -march=armv8-a gcc.c"),
        ("host.c", "cc -I/usr/include -isystem /usr/include/x86_64-linux-gnu host.c"),
        ("openmp.c", "cc -fopenmp openmp.c"),
        ("gch.c", "gcc -Winvalid-pch -include pch.h gch.c"),
        ("pch.c", "clang -Xclang -include-pch -Xclang pch.h.pch pch.c"),
        ("pch.h", "gcc -x c-header pch.h"),
        ("msvc.c", ["cl.exe", "/nologo", "/DWIDE=int64_t", "/c", "msvc.c"]),
        name="build/compile_commands.json",
    )
    alarms = project.alarms()
    assert paths(alarms) == sorted(bodies)
    assert {rule for rule, _, _ in alarms} == {"size-truncation"}


def test_a_database_is_data(project):
    project.write("a.c", CUT)
    compiler = project.write("cc", f"#!/bin/sh\ntouch {project.root}/ran\n")
    compiler.chmod(0o755)
    flags = (
        "-fplugin=./plugin.so -Xclang -load -Xclang ./plugin.so -MD -MF a.d -Wp,-MD,b.d -save-temps"
    )
    project.database(("a.c", f"{compiler} {flags} -ftime-trace -o a.o -c a.c"))
    before = snapshot(project.root)
    assert paths(project.alarms()) == ["a.c"]
    assert snapshot(project.root) == before


@pytest.mark.slow
def test_instruction_set_flags_stay_on_x86(project):
    project.write(
        "a.c",
        "#ifdef __BMI2__\nint f(int x) { return __builtin_ia32_pdep_di(x, 1); }\n#endif\n",
    )
    project.database(("a.c", "cc -mbmi2 -mavx2 a.c"))
    run = project.check("--arch", "x86", "--arch", "armv7")
    assert [(f["rule"], f["evidence"]["arch"]) for f in run.alarms()] == [("build-break", "x86")]
    assert run.report["unchecked"] == []


def test_werror_breaks_the_build_only_for_warnings_that_the_project_enables(project):
    commands = {
        "all.c": "-Werror -Wconversion",
        "one.c": "-Werror=shorten-64-to-32",
        "not_enabled.c": "-Werror -Wall",
        "exempt.c": "-Werror -Wconversion -Wno-error=conversion",
        "no_werror.c": "-Wconversion",
    }
    for name in commands:
        project.write(name, "size_t f(uint64_t n) { if (n > 9) return 0; return n; }\n")
    project.write("everywhere.c", "int f(int64_t n) { return n; }\n")
    commands["everywhere.c"] = "-Werror -Wconversion"
    project.database(*((name, f"cc {flags} {name}") for name, flags in commands.items()))
    assert project.alarms() == [("build-break", "all.c", 3), ("build-break", "one.c", 3)]


@pytest.mark.slow
def test_python_h_parses_for_32_bits(project):
    include = sysconfig.get_path("include")
    if not Path(include, "Python.h").exists():
        pytest.skip("this interpreter has no headers")
    project.write("a.c", b"#include <Python.h>\nPy_ssize_t f(int64_t n) { return n; }\n")
    assert project.alarms("-I", include) == [("size-truncation", "a.c", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["x86", "armv7", "x86-windows"])
def test_numpys_sizes_follow_the_target(project, arch):
    include = sysconfig.get_path("include")
    if not Path(include, "Python.h").exists():
        pytest.skip("this interpreter has no headers")
    sizes = {
        "LONG": "long",
        "INTP": "void *",
        "LONGDOUBLE": "long double",
        "COMPLEX_LONGDOUBLE": "long double[2]",
    }
    lines = [
        "#include <numpy/npy_common.h>",
        "npy_intp f(npy_int64 n) { return n; }",
        *(f'_Static_assert(NPY_SIZEOF_{name} == sizeof({c}), "");' for name, c in sizes.items()),
    ]
    project.write("a.c", "\n".join(lines))
    alarms = project.alarms("-I", include, "-I", np.get_include(), "--arch", arch)
    assert alarms == [("size-truncation", "a.c", 4)]


@pytest.mark.slow
def test_a_named_file_is_checked_whatever_the_database_and_gitignore_say(project):
    for name in ("listed.c", "unlisted.c", "precompiled.cc", "none.c", "out/o.h"):
        project.write(name, CUT)
    project.write("out/o.c", '#include "o.h"\n')
    project.write(".gitignore", "out/\n")
    project.database(
        ("listed.c", "cc listed.c"),
        ("precompiled.cc", "c++ -x c++-header precompiled.cc"),
        ("none.c", "cc -x c none.c -x none"),
    )
    named = ("unlisted.c", "precompiled.cc", "none.c", "out/o.c")
    assert paths(project.alarms(*named)) == ["none.c", "out/o.h", "precompiled.cc", "unlisted.c"]
    assert [table["name"] for table in project.check(".", *named).report["tables"]] == ["targets"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "batch", ["build/CMakeFiles/x.dir/Unity/unity_0_c.c", "build/libx.a.p/x-unity0.c"]
)
def test_a_unity_build_lends_its_flags_to_its_sources(project, batch):
    source = project.write("src/a.c", "size_t f(WIDE n) { return n; }\n")
    project.write(batch, f'#include "{source}"\n'.encode())
    project.write(".gitignore", "build/\n")
    project.database((batch, f"cc -DWIDE=int64_t {batch}"), name="build/compile_commands.json")
    for arguments in ([], ["-p", "build"], ["src"]):
        assert project.alarms(*arguments) == [("size-truncation", "src/a.c", 3)]


@pytest.mark.slow
def test_a_database_of_only_ignored_files_hides_no_source(project):
    project.write("a.c", CUT)
    project.write("build/made.c", "")
    project.write(".gitignore", "build/\n")
    project.database(("build/made.c", "cc build/made.c"))
    assert paths(project.alarms()) == ["a.c"]


@pytest.mark.slow
def test_a_source_that_a_listed_one_includes_is_checked_as_a_part_of_it(project):
    project.write("all.c", '#include "part.c"\n')
    project.write("part.c", CUT)
    project.write("other.c", CUT)
    project.database(("all.c", "cc all.c"))
    run = project.check()
    assert [f["location"]["path"] for f in run.alarms()] == ["part.c", "other.c"]
    assert run.report["checked"] == ["all.c (x86)", "other.c (x86)"]


@pytest.mark.slow
def test_cmakes_precompiled_header_hides_no_finding(project):
    header = project.write("a.h", '#include <stdio.h>\nvoid f(int64_t n) { printf("%ld", n); }\n')
    stub = "CMakeFiles/x.dir/cmake_pch.h"
    project.write(stub, f'#pragma GCC system_header\n#include "{header}"\n')
    project.write("a.c", "")
    project.database(("a.c", f"cc -Wall -Werror -include {stub} a.c"))
    # The real build does not hear the warning, so it does not break.
    assert project.alarms() == [("format-width", "a.h", 4)]


@pytest.mark.slow
def test_a_header_that_needs_the_main_header_first_is_checked_after_it(project):
    project.write("lib/lib.h", '#pragma once\n#include "types.h"\n')
    project.write("lib/types.h", "#pragma once\ntypedef int64_t extent;\n")
    project.write("lib/extra/cut.h", "static inline size_t f(extent n) { return n; }\n")
    project.write("lib/extra/broken.h", "static inline size_t g(unknown n) { return n; }\n")
    run = project.check()
    assert [f["location"]["path"] for f in run.alarms()] == ["lib/extra/cut.h"]
    assert list(reasons(run)) == ["lib/extra/broken.h"]


@pytest.mark.slow
def test_a_database_elsewhere_names_its_project(project, tmp_path):
    project.write("src/a.c", '#include "a.h"\n')
    project.write("src/unbuilt.c", "not C at all")
    project.write("include/a.h", "static inline " + CUT)
    project.write("include/alone.h", "static inline " + CUT)
    database = project.database(
        ("src/a.c", "cc -Iinclude src/a.c"),
        ("src/gone.c", "cc src/gone.c"),
        name="../b/compile_commands.json",
    )
    run = project.check("-p", database.parent)
    assert sorted(f["location"]["path"] for f in run.alarms()) == ["include/a.h", "include/alone.h"]
    assert reasons(run) == {"src/gone.c": "there is no such file"}
    (row,) = run.table("coverage")
    assert row["subject"] == "src/unbuilt.c"
    assert row["reason"].startswith("not in the compile database, and it does not parse")


@pytest.mark.slow
def test_the_cache_follows_content_includes_and_flags(project, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    project.write("second/dim.h", "typedef int64_t dim;\n")
    project.write("a.c", "#include <dim.h>\n#ifndef OFF\nsize_t f(dim n) { return n; }\n#endif\n")
    (project.root / "first").mkdir()

    def state(*flags):
        """Whether the cache answers, as nothing else can in a millisecond, and the findings."""
        arguments = ("a.c", "-I", "first", "-I", "second", *flags)
        run = project.check(*arguments, "--timeout", "0.001", env=env)
        cached = not run.report["unchecked"]
        return cached, (run if cached else project.check(*arguments, env=env)).alarms()

    cached, alarms = state()
    assert (cached, len(alarms)) == (False, 1)
    (project.root / "a.c").touch()
    assert state() == (True, alarms)
    assert state("-DOFF") == (False, [])
    project.write("second/dim.h", "typedef int32_t dim;\n")
    assert state() == (False, [])
    project.write("first/dim.h", "typedef int64_t dim;\n")
    assert state() == (False, alarms)
    for entry in (tmp_path / "cache").rglob("build-check/*"):
        entry.write_bytes(entry.read_bytes()[:40])
    assert state() == (False, alarms)


@pytest.mark.slow
def test_an_unusable_cache_folder_is_done_without(project):
    blocker = project.write("a.c", CUT)
    assert len(project.alarms(env={"XDG_CACHE_HOME": str(blocker)})) == 1


@pytest.mark.slow
def test_with_no_sources_it_checks_the_built_in_shapes(project):
    run = project.check()
    assert (run.status, run.report["survey"]) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.c"], "absent.c: no such file"),
        (["notes.txt"], "notes.txt is not a C or C++ file"),
        (["."], "no C or C++ files in ."),
        (["-p", "."], "has no compile_commands.json"),
        (["-p", "notes.txt"], "is not valid JSON"),
        (["--arch", "armv8"], "did you mean armv7"),
        (["--std", "c++18"], "is not a standard"),
        (["-D", "=1"], "is not NAME or NAME=VALUE"),
        (["--axis", "0"], "--axis needs --shape"),
        (["notes.txt", "--shape", "2,3"], "a path does not go with --shape"),
    ],
)
def test_bad_input_is_refused(project, arguments, cause):
    project.write("notes.txt", "words")
    project.check(*arguments).assert_refused(cause)


@pytest.mark.parametrize(
    "patterns", ['"/src/vendor"', '"src/vendor/*.c"', '"src/**/*.c", "!src/a.c"', '"vendor"']
)
def test_a_configs_excludes_start_from_its_folder(project, patterns):
    for name in ("src/a.c", "src/vendor/v.c", "build/made.c"):
        project.write(name, CUT)
    project.write("opcheck.toml", f'[build-check]\npaths = ["src"]\nexclude = [{patterns}]\n')
    (project.root / ".git").mkdir()
    for folder in (".", "build", "src"):
        run = check("build-check", cwd=project.root / folder)
        assert [Path(f["location"]["path"]).name for f in run.alarms()] == ["a.c"]
