"""Platforms, the compile databases of real build tools, and Python extensions."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcheck.sizes.project.drivers import split_command

CUT = "size_t f(int64_t n) { return n; }\n"
LADDER = """\
#include <setjmp.h>
#include <stdlib.h>
#if defined(__EMSCRIPTEN__)
#include <emscripten.h>
EMSCRIPTEN_KEEPALIVE void *pages(size_t n) { EM_ASM({ out(1); }); return malloc(n * 65536); }
#elif !defined(__linux__)
#error "add your platform"
#endif
"""


def reasons(run):
    return {entry["subject"]: entry["reason"] for entry in run.report["unchecked"]}


def test_emscripten_code_is_seen_for_emscripten(project):
    project.write("a.c", LADDER)
    assert project.alarms("--arch", "emscripten") == [("size-overflow", "a.c", 7)]


@pytest.mark.slow
def test_an_emcc_database_makes_wasm32_emscripten(project):
    project.write("a.c", LADDER)
    project.write("simd.c", f"#ifdef __wasm_simd128__\n#include <wasm_simd128.h>\n{CUT}#endif\n")
    project.database(("a.c", "/sdk/emcc -c a.c"), ("simd.c", "emcc -msimd128 -c simd.c"))
    found = project.alarms("--arch", "wasm32")
    assert found == [("size-overflow", "a.c", 7), ("size-truncation", "simd.c", 5)]
    unseen = "the code under __EMSCRIPTEN__ at line 5 was not seen: add --arch emscripten"
    assert {"subject": "a.c", "reason": unseen} in project.check().table("coverage")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "code"),
    [
        ("wasm32", "#ifndef __linux__\n#error unknown system\n#endif\n"),
        ("wasm32", "#include <setjmp.h>\n"),
        ("armv7", 'void f(void) { asm("" ::: "eax"); }\n'),
        ("riscv32", "#ifndef __x86_64__\n#error unknown processor\n#endif\n"),
        ("win64", "#include <signal.h>\nint f(void) { return SIGKILL; }\n"),
    ],
)
def test_a_missing_platform_is_unchecked_and_no_build_break(project, arch, code):
    project.write("a.c", code)
    project.write("b.c", '_Static_assert(sizeof(long) == 8, "");\n')
    run = project.check("--arch", arch)
    assert [(f["rule"], f["location"]["path"]) for f in run.alarms()] == [("build-break", "b.c")]
    assert "whatever the width" in reasons(run)["a.c"]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["armv7", "android-armv7"])
def test_an_ndk_database_gives_its_macros_and_its_fpu(project, arch):
    project.write(
        "a.c",
        "#include <android/log.h>\n#include <arm_neon.h>\n#include <platform_only.h>\n"
        "float32x4_t madd(float32x4_t a) { return vfmaq_f32(a, a, a); }\n"
        f"#if defined(__BIONIC__) && __ANDROID_API__ == 28\n{CUT}#endif\n",
    )
    project.write("../ndk/usr/include/platform_only.h", "")
    flags = "--target=armv7-none-linux-androideabi28 --sysroot=../ndk -mfpu=neon-vfpv4"
    project.database(("a.c", f"clang {flags} -c a.c"))
    assert project.alarms("--arch", arch) == [("size-truncation", "a.c", 8)]


@pytest.mark.slow
def test_an_sdk_given_with_include_adds_its_headers_and_not_its_c_library(project):
    sdk = "../ndk/sysroot/usr/include"
    project.write(f"{sdk}/stdlib.h", "#error this C library lacks its other folders\n")
    project.write(
        f"{sdk}/android/trace.h",
        "#include <sys/cdefs.h>\n#if __BIONIC_AVAILABILITY_GUARD(__ANDROID_API_M__)\n"
        "int ATrace_isEnabled(void) __INTRODUCED_IN(23);\n#endif\n",
    )
    project.write(
        "a.c",
        "#include <android/trace.h>\n#include <sys/system_properties.h>\n"
        f"int (*traced)(void) = ATrace_isEnabled;\nchar name[PROP_VALUE_MAX];\n{CUT}",
    )
    assert "sysroot/usr/include" in reasons(project.check("--arch", "android-armv7"))["a.c"]
    assert project.alarms("--arch", "android-armv7", "-I", sdk) == [("size-truncation", "a.c", 7)]


@pytest.mark.slow
def test_the_standard_library_compiles_on_the_new_platforms(project):
    headers = ("fstream", "mutex", "regex", "unistd.h", "sys/mman.h")
    project.write("a.cc", "".join(f"#include <{name}>\n" for name in headers) + CUT)
    run = project.check("--arch", "emscripten", "--arch", "android-armv7")
    assert [f["evidence"]["arch"] for f in run.alarms()] == ["emscripten", "android-armv7"]
    assert [table["name"] for table in run.report["tables"]] == ["targets"]


@pytest.mark.slow
def test_a_cl_database_shows_msvc_code_or_says_that_it_is_unseen(project):
    project.write(
        "a.cc",
        "#include <Windows.h>\n#if defined(__GNUC__)\n#elif _MSC_VER >= 1900\n"
        "__declspec(noinline) size_t f(WIDE n) { return n; }\n#endif\n",
    )
    project.write("b.c", f"#ifdef _MSC_VER\n#include <atlbase.h>\n#endif\n{CUT}")
    compiler = r'"C:\Program Files\VC\cl.exe" /nologo /D WIDE=__int64'
    project.database(("a.cc", f"{compiler} /TP /c a.cc"), ("b.c", f"{compiler} /c b.c"))
    run = project.check("--arch", "x86-windows")
    assert [f["location"]["path"] for f in run.alarms()] == ["a.cc", "b.c"]
    (row,) = run.table("coverage")
    assert row["subject"] == "b.c"
    assert "_MSC_VER at line 3 was not seen: it needs Microsoft's own headers" in row["reason"]


@given(st.lists(st.text('a\\" /', min_size=1, max_size=6), max_size=4))
def test_windows_commands_split_as_they_were_joined(words):
    assert split_command(subprocess.list2cmdline(words), windows=True) == words


@pytest.mark.slow
def test_neon_code_is_sent_to_the_target_that_can_check_it(project):
    project.write("a.c", "#include <arm_neon.h>\n" + CUT)
    project.database(("a.c", "aarch64-linux-gnu-gcc -march=armv8-a -c a.c"))
    assert reasons(project.check()) == {"a.c": "it is written for Arm: check it with --arch armv7"}
    assert project.alarms("--arch", "x86", "--arch", "armv7") == [("size-truncation", "a.c", 4)]


def test_what_gcc_and_icx_accept_is_checked(project):
    project.write("intel.c", CUT)
    project.write("aligned.c", '_Static_assert(_Alignof(max_align_t) >= 16, "");\n')
    project.write(
        "trait.cc",
        "#include <type_traits>\nstruct half {};\n"
        "template <> struct std::is_floating_point<half> : std::true_type {};\n" + CUT,
    )
    project.write("old.cc", "#include <functional>\nstruct L : std::unary_function<int, int> {};\n")
    project.database(
        ("old.cc", "g++ -std=c++17 -c old.cc"),
        ("intel.c", "icx -xHost -xCORE-AVX2 -axCORE-AVX512 -xSKYLAKE -c intel.c"),
        ("aligned.c", "gcc -c aligned.c"),
        ("trait.cc", "g++ -D_LIBCPP_ENABLE_ASSERTIONS=1 -c trait.cc"),
    )
    assert project.alarms() == [
        ("size-truncation", "intel.c", 3),
        ("size-truncation", "trait.cc", 6),
    ]


@pytest.mark.slow
def test_steps_that_compile_nothing_and_files_from_elsewhere_do_not_widen_the_project(project):
    project.write("CMakeLists.txt", "")
    project.write("a.c", "size_t f(WIDE n) { return n; }\n")
    project.write("../other/lib.c", "int used;\n")
    project.write("../other/unrelated.c", CUT)
    project.database(
        ("a.c", "cc -DWIDE=int64_t -c a.c"),
        ("a.c", "cmake -E copy a.c out/a.c"),
        ("a.o", ": && c++ a.o -o app && :"),
        ("all", ""),
        ("/usr/include/stdio.h", "cc -xc-header -c /usr/include/stdio.h"),
        ("../other/lib.c", "cc -c ../other/lib.c"),
        name="build/compile_commands.json",
    )
    run = project.check("-p", "build")
    assert [f["location"]["path"] for f in run.alarms()] == ["a.c"]
    assert (run.report["unchecked"], len(run.report["checked"])) == ([], 2)
    assert [table["name"] for table in run.report["tables"]] == ["targets"]


@pytest.mark.slow
def test_a_first_run_gives_one_message_and_a_command_that_works(project):
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\n"
        "configure_file(platform.h.in platform.h)\nadd_library(p a.c b.c)\n"
        "target_include_directories(p PRIVATE ${CMAKE_BINARY_DIR})\n",
    )
    project.write("platform.h.in", "")
    project.write(".gitignore", "build/\n")
    project.write("a.c", '#include "platform.h"\n' + CUT)
    project.write("b.c", '\n#include "platform.h"\n')
    said = reasons(project.check())
    assert said["a.c"] == said["b.c"]
    command = said["a.c"].split("`")[1]
    subprocess.run(command, shell=True, cwd=project.root, check=True, capture_output=True)
    assert project.alarms() == [("size-truncation", "a.c", 4)]


@pytest.mark.slow
def test_python_supplies_the_headers_of_its_environment(project):
    project.write("a.c", b"#include <numpy/npy_common.h>\nnpy_intp f(npy_int64 n) { return n; }\n")
    assert "--python" in reasons(project.check())["a.c"]
    assert project.alarms("--python", sys.executable) == [("size-truncation", "a.c", 2)]
    project.check("--python", "absent").assert_refused("no such interpreter")


@pytest.mark.slow
@pytest.mark.needs("paddle")
def test_paddles_own_cumprod_header_gives_its_three_faults(project):
    include = Path(importlib.util.find_spec("paddle").origin).with_name("include")
    header = include / "paddle/phi/kernels/funcs/cumprod.h"
    run = project.check(header, "-I", include, "-I", include / "third_party", "--std", "c++17")
    lines = header.read_text().splitlines()
    assert run.report["unchecked"] == []
    assert sorted(lines[f["location"]["line"] - 1].split()[0] for f in run.alarms()) == [
        "*inner_dim",
        "*mid_dim",
        "*outer_dim",
    ]


def test_a_break_under_what_a_64_bit_configure_found_is_unchecked(project):
    text = "#if {}\n#if 1\n#endif\n__int128 wide;\n#endif\n"
    project.write("a.c", text.format("defined(HAVE___INT128_T)"))
    run = project.check("-D", "HAVE___INT128_T")
    assert run.alarms() == []
    assert "configured for 64 bits, and the code under HAVE___INT128_T" in run.stdout
    for code in (
        text.format("HAVE_ZLIB"),
        text.format("!defined(HAVE_UINT128)"),
        "#ifdef HAVE___INT128_T\n#endif\n__int128 wide;\n",
        "#ifdef HAVE_UINT128\n#else\n__int128 wide;\n#endif\n",
    ):
        project.write("a.c", code)
        found = project.alarms("-D", "HAVE___INT128_T", "-D", "HAVE_ZLIB")
        assert [rule for rule, *_ in found] == ["build-break"]


def test_the_errors_that_one_missing_name_sets_off_are_one_group(project):
    text = "#ifdef __LP64__\ntypedef long word; word next(word *);\n#endif\n"
    project.write("a.c", text + "word first;\nlong f(void *p) { return next((word *)p); }\n")
    found = project.check().alarms()
    assert len(found) > 1
    assert {f["group"] for f in found} == {"a.c does not build: names are not declared"}


def test_type_sizes_from_a_64_bit_configure_become_the_targets(project):
    sizes = "#define SIZEOF_SIZE_T 8\n#define LIB_SIZEOF_VOID_P 8\n#define SIZEOF_LONG_LONG 8\n"
    code = (
        '_Static_assert(SIZEOF_SIZE_T == sizeof(size_t) && SIZEOF_LONG == sizeof(long), "");\n'
        '_Static_assert(LIB_SIZEOF_VOID_P == sizeof(void *) && SIZEOF_LONG_LONG == 8, "");\n'
        "void *f(uint64_t n) {\n#if SIZEOF_SIZE_T < 8\n  if (n >> 32) return 0;\n#endif\n"
        "  return __builtin_malloc(n);\n}\n"
    )
    project.write("config.h", sizes)
    project.write("a.c", '#include "config.h"\n' + code)
    run = project.check("a.c", "-D", "SIZEOF_LONG=8")
    assert (run.alarms(), run.report["unchecked"]) == ([], [])
    project.write("types.h", sizes)
    project.write("a.c", '#include "types.h"\n' + code)
    assert "build-break" in {rule for rule, *_ in project.alarms("a.c", "-D", "SIZEOF_LONG=8")}


def test_a_size_type_that_a_64_bit_configure_chose_becomes_the_targets(project):
    project.write(".gitignore", "build/\n")
    project.write("build/config.h", '#include "libconf.h"\n#define SIZEOF_SIZE_T 8\n')
    project.write("build/libconf.h", "#define LIB_SSIZE_T int64_t\n#define LIB_INT64_T int64_t\n")
    code = '#include "config.h"\n_Static_assert(SIZEOF_SIZE_T == sizeof(size_t), "");\n'
    code += "void *make(LIB_{}_T n) {{ return __builtin_malloc(n); }}\n"
    for name, rules in (("SSIZE", []), ("INT64", ["size-truncation"])):
        project.write("a.c", code.format(name))
        assert [rule for rule, *_ in project.alarms("a.c", "-I", "build")] == rules


def test_uses_of_a_class_that_a_break_made_invalid_are_no_further_breaks(project):
    project.write(
        "a.cc",
        "template <int Bits> struct Pool { static const size_t most = (size_t)1 << Bits; };\n"
        "template <int Bits> struct Grid : Pool<Bits> { int size(); int operator[](int); };\n"
        "struct Tree { Grid<40> grid; };\n"
        "template <class G> int use(G &g) { return g.size() + g[0] + g.most; }\n"
        "int run(Grid<40> &g) { return use(g); }\n"
        "void shape(uint64_t n) { size_t dims[] = {n}; }\n",
    )
    breaks = [line for rule, _, line in project.alarms() if rule == "build-break"]
    assert [line - breaks[0] for line in breaks] == [0, 5]


@pytest.mark.parametrize("assembly", ["xorps %%xmm9, %%xmm9", "incq (%0)"])
def test_assembly_that_only_x86_64_has_breaks_the_x86_build(project, assembly):
    body = f'(void *p) {{ __asm__ volatile("{assembly}" :: "r"(p) : "memory"); }}\n'
    project.write("wide.c", f"void wide{body}")
    project.write("guarded.c", f"#ifdef __x86_64__\nvoid guarded{body}#endif\nint other;\n")
    project.write("unused.c", f"static inline void unused{body}")
    project.write("portable.c", 'void relax(void) { __asm__ volatile("xorps %xmm7, %xmm7"); }\n')
    assert project.alarms() == [("build-break", "wide.c", 3)]
