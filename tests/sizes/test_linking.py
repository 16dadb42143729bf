"""Sources, ranges and harms that cross files. The marks are read as in test_cases.py."""

import re
import sysconfig
from pathlib import Path

import numpy
import pytest

LINKED = Path(__file__).parent / "linked"
"""Each file there is a project: a title, and then each source after a line `--- its/path`."""
HEADERS = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"

LIBRARY = {
    "include/image.h": """
struct options { int64_t cache_bytes; };
struct image;
struct image *image_open(FILE *);
struct image *image_open_hastily(FILE *);
void *image_reserve(int64_t), *image_cache(const struct options *);
void *image_tags(uint32_t), *image_checked(int64_t), *image_required(int64_t);
void *image_unheeded(int64_t), *image_window(int64_t), *image_rows(int64_t);
char *image_title(const char *, int64_t);
""",
    "src/private.h": """
#include "../include/image.h"
struct image { int planes, depth, layers; uint16_t row; uint64_t note_bytes; int limit; };
struct span { const char *start; int64_t bytes; };
int prepare(struct image *), prepare_layers(struct image *), parse_depth(struct image *, FILE *);
int fits(int64_t), window(void);
void require(int64_t), copy_out(char *, const char *, int64_t);
void *take(size_t), *tag_table(uint32_t), *unused(int64_t), *small(const struct span *);
int64_t block_bytes(int), padded(int64_t);
""",
    "src/api.c": """
#include "private.h"
struct image *image_open(FILE *f) {
  struct { int32_t planes; uint16_t row; uint64_t note; } head;
  struct image *i = calloc(1, sizeof *i);
  if (!i || fread(&head, sizeof head, 1, f) != 1) return NULL;
  i->planes = head.planes, i->row = head.row, i->note_bytes = head.note;
  if (i->planes < 1 || i->planes > 64 || parse_depth(i, f)) return NULL;
  if (i->depth > 32) return NULL;
  return prepare(i) ? NULL : i;
}
struct image *image_open_hastily(FILE *f) {
  struct image *i = calloc(1, sizeof *i);
  if (!i || fread(&i->layers, 4, 1, f) != 1 || prepare_layers(i)) return NULL;
  if (i->layers > 8) return NULL;
  return i;
}
void *image_reserve(int64_t n) { return take(n); }  // expect: size-truncation
void *image_cache(const struct options *o) {
  return take(o->cache_bytes);  // expect: size-truncation
}
void *image_tags(uint32_t n) { return n > 1000 ? NULL : tag_table(n); }
void *image_checked(int64_t n) { return fits(n) ? take(n) : NULL; }
void *image_required(int64_t n) { require(n); return take(n); }
void *image_unheeded(int64_t n) { fits(n); return take(n); }  // expect: size-truncation
void *image_window(int64_t n) { return n > block_bytes(1) ? NULL : take(n); }
void *image_rows(int64_t n) {
  take(padded(100)); return take(padded(n));  // expect: size-truncation
}
char *image_title(const char *s, int64_t n) {
  char *t = take(n); copy_out(t, s, n); return t;  // expect: narrowing
}
""",
    "src/decode.c": """
#include "private.h"
void *take(size_t n) { return malloc(n); }
int parse_depth(struct image *i, FILE *f) { return fread(&i->depth, 4, 1, f) != 1; }
int prepare(struct image *i) {
  void *rows = take(i->planes * i->row * sizeof(float));
  void *bits = take(i->depth * i->row * sizeof(float));
  void *note = take(i->note_bytes);  // expect: size-truncation
  return !rows || !bits || !note;
}
int prepare_layers(struct image *i) {
  return !take(i->layers * sizeof(double));  // expect: size-overflow
}
void *tag_table(uint32_t n) { return take(n * 280); }
void *unused(int64_t n) { return take(n); }  // expect: narrowing
int fits(int64_t n) { return n >= 0 && n <= 1 << 20; }
void require(int64_t n) { if (n > 1 << 20) abort(); }
int64_t block_bytes(int wide) { return wide ? 4096 : 512; }
int64_t padded(int64_t n) { return (n + 15) / 16 * 16; }
void copy_out(char *to, const char *from, int64_t n) { memcpy(to, from, n); }
""",
}


def write(project, files):
    for name, text in files.items():
        project.write(name, HEADERS + text)


def marks(project, files):
    lines = (
        (name, number, line)
        for name in files
        for number, line in enumerate((project.root / name).read_text().splitlines(), 1)
    )
    return {(m[1], name, n) for name, n, line in lines if (m := re.search(r"expect: (\S+)", line))}


def by_function(run):
    return {finding["evidence"]["function"]: finding for finding in run.alarms()}


def test_a_library_is_judged_as_a_whole(project):
    write(project, LIBRARY)
    run = project.check()
    found = [(f["rule"], f["location"]["path"], f["location"]["line"]) for f in run.findings()]
    expected = marks(project, LIBRARY)
    assert expected <= set(found)
    assert sorted(f for f in found if f[0] != "narrowing") == sorted(
        mark for mark in expected if mark[0] != "narrowing"
    )
    trace = by_function(run)["prepare"]["trace"]
    assert [(step["location"]["path"], step["text"]) for step in trace] == [
        ("src/api.c", "read by fread, as note"),
        ("src/api.c", "stored in image::note_bytes"),
        ("src/decode.c", "only 32 bits are kept: 4294967296 becomes 0"),
        ("src/decode.c", "it reaches malloc"),
    ]

    for api, warned in [("unused", {"unused"}), ("src/private.h", {"unused", "tag_table"})]:
        functions = set(by_function(project.check("--api", api)))
        assert functions - {"prepare", "prepare_layers"} == warned


@pytest.mark.parametrize("name", [path.stem for path in sorted(LINKED.glob("*.txt"))])
def test_each_mark_of_a_project_holds(project, name):
    _, *parts = re.split(r"(?m)^--- (.+)\n", (LINKED / f"{name}.txt").read_text())
    files = dict(zip(parts[::2], parts[1::2], strict=True))
    write(project, files)
    assert project.alarms() == sorted(marks(project, files))


def test_without_an_include_folder_what_nothing_calls_is_public(project):
    files = {
        "grid.h": "void *cells(int64_t), *rows(int64_t), *tested(int64_t);\n"
        "static inline void *idle(int64_t n) { return malloc(n); }\n",
        "grid.c": '#include "grid.h"\n'
        "void *cells(int64_t n) { return malloc(n); }\n"
        "void *tested(int64_t n) { return malloc(n); }\n",
        "rows.c": '#include "grid.h"\nvoid *rows(int64_t n) { return n > 9 ? 0 : cells(n); }\n',
        "tests/run.c": '#include "../grid.h"\nint main(void) { return !tested(4); }\n',
    }
    write(project, files)
    assert set(by_function(project.check())) == {"idle", "tested"}
    assert set(by_function(project.check("grid.c"))) == {"idle", "tested", "cells"}


def test_a_copy_constructor_is_no_source_for_the_projects_own_objects(project):
    text = """
struct Name { Name(); Name(const Name &); };
struct Grid { Name name; int64_t cells = 9; %s };
static Grid first;
static void *make(const Grid &grid) { return malloc(grid.cells); }
void *fresh() { static Grid copy = first; return make(copy); }
"""
    for constructors in ("", "Grid() {} Grid(const Grid &g) : cells(g.cells) {}"):
        project.write("a.cc", HEADERS + text % constructors)
        assert project.alarms() == []
    given = "void *given(const Grid &grid) { Grid copy = grid; return make(copy); }"
    project.write("a.cc", HEADERS + text % constructors + given)
    assert [rule for rule, *_ in project.alarms()] == ["size-truncation"]


def test_two_programs_may_define_one_name_differently(project):
    files = {
        "a.c": "void *make(int64_t few) { return malloc(few); }\n",
        "b.c": "void *make(int x, int y, int64_t many) { return malloc(many); }\n",
    }
    write(project, files)
    firsts = [finding["trace"][0] for finding in project.check().alarms()]
    assert sorted((step["location"]["path"], step["text"]) for step in firsts) == [
        ("a.c", "the caller of make supplies few"),
        ("b.c", "the caller of make supplies many"),
    ]


def test_a_number_that_is_handed_back_comes_from_what_set_it(project):
    text = """
int unpack(FILE *, const char *, ...), option(void *, int, ...);
void *scanned(FILE *f, int *n) { fscanf(f, "%d", n); return malloc(*n * 24); }
void *given(int *n) { return malloc(*n * 24); }
void *unpacked(FILE *f) { int n; unpack(f, "i", &n); return malloc(n * 24); }
void *asked(void *codec) { int n; option(codec, 7, &n); return malloc(n * 24); }
"""
    write(project, {"a.c": text, "b.c": "int option(void *codec, int key, ...) { return key; }\n"})
    firsts = {name: f["trace"][0]["text"] for name, f in by_function(project.check()).items()}
    assert firsts == {
        "scanned": "parsed by fscanf",
        "given": "the caller of given supplies n",
        "unpacked": "parsed by unpack",
    }


def test_a_fault_in_a_test_program_ranks_below_one_in_the_library(project):
    files = {
        "tests/run.c": "int main(int c, char **v) { return !malloc(atoi(v[1]) * atoi(v[2])); }\n",
        "zone.c": "void *zone(uint32_t n) { return malloc(n * 24); }\n",
    }
    write(project, files)
    assert list(by_function(project.check())) == ["zone", "main"]


def test_vendored_code_ranks_lower_and_lowest_if_no_public_call_leads_there(project):
    parses = "void *%s(char *s) { return malloc(atoi(s) * 24); }\n"
    files = {
        "third_party/a.c": parses % "idle" + parses % "used",
        "third_party/b.c": "void *idle(char *);\nvoid *unused(char *s) { return idle(s); }\n",
        "zone.c": parses % "own" + "void *used(char *);\nvoid *run(char *s) { return used(s); }\n",
    }
    write(project, files)
    assert list(by_function(project.check())) == ["own", "used", "idle"]


def test_a_source_that_the_build_leaves_out_ranks_lower(project):
    text = "void *%s(uint32_t n) { return malloc(n * 24); }\n"
    write(project, {"a.c": text % "spare", "b.c": text % "built"})
    project.database(("b.c", "cc -c b.c"))
    assert list(by_function(project.check())) == ["built", "spare"]


def test_of_equal_sources_a_trace_shows_the_one_beside_the_site(project):
    make = '#include "op.h"\nvoid %s(struct op *op, uint32_t n) { op->groups = n; }\n'
    files = {
        "op.h": "struct op { uint32_t groups; };\n",
        "a.c": make % "shuffle",
        "b.c": make % "convolve" + "void *run(struct op *op) { return malloc(op->groups * 24); }\n",
        "c.c": make % "pool",
    }
    write(project, files)
    first = by_function(project.check())["run"]["trace"][0]
    assert first["text"] == "the caller of convolve supplies n"


@pytest.mark.parametrize(("header", "flags"), [("include/a.h", []), ("a.h", ["--api", "a.h"])])
def test_a_static_function_is_public_where_it_is_declared(project, header, flags):
    files = {
        header: 'static inline void *offered(int64_t);\n#include "detail/bodies.h"\n'
        "static inline void *both(void) { offered(1); return kept(1); }\n",
        header.replace("a.h", "detail/bodies.h"): "".join(
            f"static inline void *{name}(int64_t n) {{ return malloc(n); }}\n"
            for name in ("offered", "kept")
        ),
        "a.c": f'#include "{header}"\n',
    }
    write(project, files)
    assert list(by_function(project.check(*flags))) == ["offered"]


def test_a_doubled_size_ranks_below_a_scaled_one(project):
    text = "void *%s(uint32_t n) { return malloc(n * %d); }\n"
    write(project, {"a.c": text % ("twice", 2) + text % ("wide", 24)})
    assert list(by_function(project.check())) == ["wide", "twice"]


def test_what_fails_in_other_ways_first_ranks_lower(project):
    text = """
void use(void *);
void stacked(int w, int h) { use(__builtin_alloca(w * h)); }
void *counted(uint32_t n) { return malloc(n * 24); }
int64_t cells(int w, int h) { return w * h; }
"""
    write(project, {"a.c": text})
    assert list(by_function(project.check())) == ["cells", "counted", "stacked"]


def test_a_capacity_ranks_below_a_size(project):
    text = """#include <vector>
void hinted(std::vector<int> &v, int w, int h) { v.reserve(w * h); }
void sized(std::vector<int> &v, int w, int h) { v.resize(w * h); }
"""
    write(project, {"a.cc": text})
    assert list(by_function(project.check())) == ["sized", "hinted"]


def test_a_count_of_blocks_ranks_below_a_count_of_bytes(project):
    text = "void *%s(int64_t n) { return malloc(%s); }\n"
    write(project, {"a.c": text % ("blocks", "(n + 511) / 512") + text % ("bytes", "n + 511")})
    assert list(by_function(project.check())) == ["bytes", "blocks"]


def test_an_allocator_with_no_body_is_named_by_a_flag(project):
    project.write("a.c", "void *grab(size_t);\nvoid *f(uint32_t n) { return grab(n + 1); }\n")
    assert project.alarms() == []
    assert project.alarms("--allocator", "grab") == [("size-overflow", "a.c", 4)]


def test_example_values_are_ones_that_the_callers_allow(project):
    files = {
        "a.c": "void *table(size_t, size_t);\n"
        "void *f(size_t rows, uint8_t wide) { return table(rows, wide); }\n",
        "b.c": "void *table(size_t rows, size_t wide) { return malloc(rows * wide); }\n",
    }
    write(project, files)
    (finding,) = project.check().alarms()
    rows, wide = finding["evidence"]["factors"]
    assert wide <= 255
    assert rows < 2**32 <= rows * wide


@pytest.mark.slow
def test_numpy_calls_allocate_and_measure(project):
    project.write(
        "a.c",
        b"#include <Python.h>\n#include <numpy/arrayobject.h>\n"
        b"PyObject *square(PyArrayObject *a) {\n"
        b"  npy_intp dims[] = {PyArray_DIM(a, 0) * PyArray_DIM(a, 0)};\n"
        b"  return PyArray_SimpleNew(1, dims, NPY_FLOAT);\n}\n"
        b"void *same(PyArrayObject *a) {"
        b" return malloc(PyArray_SIZE(a) * PyArray_ITEMSIZE(a)); }\n",
    )
    (finding,) = project.check(
        "-I", numpy.get_include(), "-I", sysconfig.get_path("include")
    ).alarms()
    assert (finding["location"]["line"], finding["evidence"]["use"]) == (4, "allocation")


def test_a_trace_names_a_global_and_the_position_of_a_stream(project):
    text = """
#include <istream>
int64_t window;
void parse(const char *text) { window = atoll(text); }
void *history() { return malloc(window); }
long tell(std::istream &in) { return in.tellg(); }
void *record(std::istream &in) { return malloc(in.get() * 1024); }
"""
    project.write("a.cc", HEADERS + text)
    found = by_function(project.check())
    assert set(found) == {"history", "tell"}
    assert found["history"]["trace"][1]["text"] == "stored in window"
    assert found["tell"]["trace"][0]["text"] == "read by basic_istream::tellg"


def test_a_long_comment_in_a_header_hides_no_function(project):
    comment = "/*" + " licence\n" * 20_000 + "*/"
    files = {
        "include/a.h": f"#define A_H\n{comment}\nvoid *(make)(int64_t);\n",
        "src/a.c": '#include "../include/a.h"\nvoid *make(int64_t n) { return malloc(n); }\n',
        "src/b.c": '#include "../include/a.h"\nvoid *small(void) { return make(4); }\n',
    }
    write(project, files)
    assert set(by_function(project.check())) == {"make"}
