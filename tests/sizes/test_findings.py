"""What a finding says, where it points, and in what order findings come."""

import subprocess
import sys

import pytest

from harness import EIGEN, ROOT, check, opcheck
from opcheck.sizes.targets import TARGETS

CUT = "size_t f(int64_t n) { return n; }\n"
MALLOC = "void *malloc(size_t);\n"


def test_the_example_fails_and_its_repair_passes():
    faulty, repaired = (
        check("build-check", f"{name}.c", cwd=ROOT / "examples/sizes")
        for name in ("faulty", "repaired")
    )
    product, cast = faulty.alarms()
    assert (faulty.status, product["rule"], cast["rule"]) == (
        1,
        "size-truncation",
        "unchecked-cast",
    )
    assert product["location"] == {"path": "faulty.c", "line": 8, "column": 5}
    assert "SIZE_MAX / (uint64_t)dims[d]" in product["fix"]
    assert "if (width < 0 || (uint64_t)width > SIZE_MAX) return NULL;" in cast["fix"]
    assert (repaired.status, repaired.findings()) == (0, [])


def test_types_are_named_as_the_source_spells_them(project):
    project.write(
        "a.c",
        "typedef int64_t dim_t; typedef ptrdiff_t index_t; struct s { dim_t rows; };\n"
        "index_t implicit(dim_t n) { return n; }\n"
        "size_t cast(struct s *s) { return (size_t)s->rows; }\n"
        "index_t bounded(uint64_t n) { return n > 3000000000 ? 0 : (index_t)n; }\n",
    )
    found = {f["evidence"]["function"]: f["evidence"] for f in project.check().alarms()}
    seen = {name: (e["from"], e["to"], e["value"], e["got"]) for name, e in found.items()}
    assert seen == {
        "implicit": ("dim_t", "index_t", 2**32, 0),
        "cast": ("dim_t", "size_t", 2**32, 0),
        "bounded": ("uint64_t", "index_t", 2**31, -(2**31)),
    }


def test_breaking_factors_respect_the_checks(project):
    project.write(
        "a.c", MALLOC + "void *f(size_t a, size_t b) { return a > 10 ? 0 : malloc(a * b); }"
    )
    (finding,) = project.check().alarms()
    a, b = finding["evidence"]["factors"]
    assert a <= 10
    assert b < 2**32 <= a * b
    assert finding["evidence"]["got"] == a * b % 2**32


def test_a_conversion_inside_a_library_is_reported_at_the_call(project, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/box.h").write_text(
        "struct Box { size_t n; template <class T> void set(const T &value) { n = value; } };\n"
    )
    project.write(
        "a.cc", "#include <box.h>\nvoid f(Box &b, int64_t n) {\n  b.set(n);\n  b.set(n & 7);\n}\n"
    )
    (finding,) = project.check("-I", tmp_path / "library").alarms()
    assert (finding["location"]["path"], finding["location"]["line"]) == ("a.cc", 5)
    assert finding["evidence"]["inside"].endswith("box.h:1")
    assert "int64_t becomes size_t" in finding["message"]


def test_values_are_followed_into_other_files(project):
    project.write(
        "lib.c",
        MALLOC + "void *make(size_t n) { return malloc(n); }\n"
        "float get(float *p, size_t i) { return p[i]; }\n"
        "int64_t block(int wide) { return wide ? 256 : 32; }\n",
    )
    project.write(
        "use.c",
        "void *make(size_t); float get(float *, size_t); int64_t block(int);\n"
        "void *a(size_t r, size_t c) { return make(r * c); }\n"
        "float b(float *p, int64_t i) { return get(p, i); }\n"
        "size_t c(int wide) { return block(wide); }\n",
    )
    run = project.check()
    assert [(f["rule"], f["location"]["line"]) for f in run.findings()] == [
        ("size-overflow", 4),
        ("narrowing", 5),
    ]
    assert run.findings()[0]["evidence"]["used_at"] == "lib.c:4"
    assert run.findings()[0]["needs"] == ["lib.c (x86)"]


def test_allocations_and_products_rank_first_and_sites_are_grouped(project):
    project.write(
        "a.c",
        MALLOC + "void take(size_t); int64_t width(void);\n"
        "void passed(int64_t a, int64_t b) { take(a);\n take(b); }\n"
        "size_t written(float *p, int64_t n) {\n"
        "  for (int i = 0; i < n; i++) p[i] = 0; return n * 4; }\n"
        "size_t product(int64_t a, int64_t b) { return a * b; }\n"
        "void *allocated(int64_t a, int64_t b) { return malloc(a * b); }\n"
        + "".join(f"void user{i}(void) {{ take(width()); }}\n" for i in range(3)),
    )
    groups = {}
    for finding in project.check().alarms():
        groups.setdefault(finding["group"], []).append(finding["evidence"]["function"])
    assert list(groups.values())[:2] == [["allocated"], ["product"]]
    assert ["passed", "passed"] in groups.values()
    assert ["user0", "user1", "user2"] in groups.values()


def test_products_of_one_field_are_one_group(project):
    uses = (f"void *of{i}(struct s *s) {{ return calloc(s->n * s->n, {i}); }}\n" for i in (1, 2, 4))
    project.write(
        "a.c",
        "#include <stdlib.h>\nstruct s { int n; };\n"
        "void load(struct s *s, char *text) { s->n = atoi(text); }\n" + "".join(uses),
    )
    assert [f["group"] for f in project.check().alarms()] == [
        "sizes can wrap in values from s::n"
    ] * 3


def test_the_length_of_a_file_that_is_loaded_whole_ranks_below_other_positions(project):
    project.write(
        "a.c",
        "#include <stdio.h>\n" + MALLOC + "void *load(FILE *f) { return malloc(ftell(f)); }\n"
        "int64_t where(FILE *f) { return ftell(f); }\n",
    )
    assert [f["evidence"]["function"] for f in project.check().alarms()] == ["where", "load"]


def test_a_header_is_reported_once(project):
    project.write("sizes.h", "#pragma once\nstatic inline " + CUT)
    project.write("a.c", '#include "sizes.h"\n')
    project.write("b.cc", '#include "sizes.h"\nsize_t g(int64_t n) { return f(n); }\n')
    assert project.alarms() == [("size-truncation", "sizes.h", 4)]


def test_comments_silence_their_line_and_rule(project):
    lines = [
        "size_t a(int64_t n) { return n; }  // opcheck: ignore[size-truncation]",
        "size_t b(int64_t n) { return n; }",
        "size_t c(int64_t n) { return n; } /* opcheck:\xa0ignore[narrowing,\xa0size-truncation] */",
        "size_t d(int64_t n) { return n; }  // opcheck: ignore[unchecked-cast]",
        "// opcheck: ignore[size-truncation]",
        "size_t e(int64_t n) { return n; }",
    ]
    project.write("a.c", "\n".join(lines))
    run = project.check()
    assert [f["evidence"]["function"] for f in run.alarms()] == ["b", "d"]
    assert "Comments silence 3 findings." in run.report["notices"]


@pytest.mark.slow
def test_files_as_people_save_them_give_the_same_finding(project):
    text = "#include <stdint.h>\n#include <stddef.h>\n/* é */ " + CUT
    forms = {
        "bom.c": b"\xef\xbb\xbf" + text.encode(),
        "crlf.c": text.replace("\n", "\r\n").encode(),
        "cr.c": text.replace("\n", "\r").encode(),
        "latin.c": text.encode("latin-1"),
        'größe "x" $y/a b.CPP': text.encode(),
    }
    for name, content in forms.items():
        project.write(name, content)
    found = {
        f["location"]["path"]: (f["location"]["line"], f["location"]["column"], f["evidence"]["to"])
        for f in project.check().alarms()
    }
    assert found == dict.fromkeys(forms, (3, 38, "size_t"))


@pytest.mark.slow
def test_each_target_has_its_own_findings(project):
    project.write("a.c", CUT + "long g(int64_t n) { return n; }\n")
    run = project.check(*(f"--arch={name}" for name in (*TARGETS, "I686")))
    found = sorted((f["evidence"]["arch"], f["evidence"]["function"]) for f in run.alarms())
    both = [
        (arch, name)
        for arch in ("x86", "armv7", "android-armv7", "emscripten", "wasm32", "riscv32")
        for name in "fg"
    ]
    assert found == sorted([*both, ("x86-windows", "f"), ("win64", "g")])
    (on_win64,) = [f for f in run.alarms() if f["evidence"]["arch"] == "win64"]
    assert "> LONG_MAX" in on_win64["fix"]
    assert sorted(run.report["checked"]) == sorted(f"a.c ({name})" for name in TARGETS)


def test_a_build_break_is_an_error_and_not_unchecked(project):
    project.write(
        "braces.cc", "void f(int64_t n) { size_t shape[] = {n > 0 ? uint64_t(n) : 1}; }\n"
    )
    project.write("assert.c", '_Static_assert(sizeof(long) == 8, "wide");\n' + CUT)
    project.write("gcc_only.cc", "int f(int64_t n) { int a[] = {n}; return 0; }\n")
    run = project.check()
    assert run.status == 1
    assert sorted((f["location"]["path"], f["rule"]) for f in run.alarms()) == [
        ("assert.c", "build-break"),
        ("braces.cc", "build-break"),
    ]
    assert [f["location"]["path"] for f in run.findings("narrowing")] == ["assert.c"]
    assert [row["subject"] for row in run.table("coverage")] == ["assert.c"]


def test_the_text_report_fits_80_columns(project):
    run = opcheck("build-check", "faulty.c", cwd=ROOT / "examples/sizes")
    assert "--> faulty.c:8:5" in run.stdout
    assert "   |     ^^^^^^^^^^^^^^^^\n" in run.stdout
    assert "line 8: only 32 bits are kept: 4294967296 becomes 0\n" in run.stdout
    assert "and the value reaches" not in run.stdout
    assert max(map(len, run.stdout.splitlines())) <= 80


@pytest.mark.slow
@pytest.mark.needs("eigen")
def test_the_suggested_fix_clears_the_eigen_case(project):
    source = (ROOT / "tests/sizes/cases/layer_norm.cc").read_text()
    fixed = (
        source.replace("width, rows)", "NARROW(width), NARROW(rows))")
        .replace(" rows); ", " NARROW(rows)); ")
        .replace("scale(rows)", "scale(NARROW(rows))")
    )
    project.write(
        "a.cc", '#include "opcheck.h"\n' + fixed.replace("NARROW", "opcheck::narrow<ptrdiff_t>")
    )
    assert project.alarms("-I", EIGEN) == []


@pytest.mark.slow
@pytest.mark.needs("cmake")
def test_opchecks_own_native_code_is_clean(tmp_path):
    configure = [sys.executable, "-m", "cmake", "-S", ROOT / "native", "-B", tmp_path]
    options = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    subprocess.run([*configure, *options], check=True, capture_output=True)
    files = list((ROOT / "native").rglob("*.c"))
    run = check("build-check", *files, "-p", tmp_path, cwd=ROOT)
    assert (run.alarms(), run.report["unchecked"]) == ([], [])
    assert len(run.report["checked"]) == len(files) > 0


def test_a_field_of_an_anonymous_struct_is_named_with_the_struct_around_it(project):
    project.write(
        "a.c",
        "void *malloc(size_t);\nstatic struct layer { struct { uint32_t rows; } in; } layer;\n"
        "void set(uint32_t n) { layer.in.rows = n; }\n"
        "void *make(struct layer *l) { return malloc(l->in.rows * 24); }\n",
    )
    (finding,) = project.check().alarms()
    assert "layer::rows" in " ".join(step["text"] for step in finding["trace"])


def test_a_fix_with_long_names_fits_80_columns(project):
    names = ["indirection_batch_size", "convolution_group_count", "tiled_output_size", "taps"]
    parameters = ", ".join(f"size_t {name}" for name in names)
    body = f"return malloc({' * '.join(names)});"
    project.write("a.c", f"void *malloc(size_t);\nvoid *f({parameters}) {{\n{body}\n}}\n")
    text = opcheck("build-check", cwd=project.root).stdout
    assert "SIZE_MAX / taps" in text
    assert max(map(len, text.splitlines())) <= 80
