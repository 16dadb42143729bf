"""dtype-audit --call on C sources and shared libraries."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import check, opcheck

KERNELS = Path(__file__).parent / "cases" / "kernels.c"


def audit(file, name, *flags, **options):
    return check("dtype-audit", "--call", f"{file}:{name}", *flags, **options)


def test_a_source_is_built_elsewhere_and_its_line_is_named(tmp_path, assert_reproduced):
    source = tmp_path / "my kernels" / "É.C"
    source.parent.mkdir()
    source.write_bytes(b"\xef\xbb\xbf" + KERNELS.read_bytes().replace(b"\n", b"\r\n"))
    run = audit(source.name, "sum_one_by_one", "--op", "sum", cwd=source.parent)
    (finding,) = run.findings()
    assert (run.status, finding["rule"]) == (1, "error-growth")
    assert finding["location"] == {"path": "É.C", "line": 16, "column": 6}
    assert list(source.parent.iterdir()) == [source]
    assert_reproduced([finding])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "rules"),
    [
        ("sound_cumprod", "--op cumprod", ""),
        ("sound_rms_norm", "--op rms_norm", ""),
        ("sound_sub", "--op sub", ""),
        ("sound_add_with_its_result_first", "--op add", ""),
        ("sound_cumsum_in_place", "--op cumsum", ""),
        ("sound_dot_with_strides", "--op dot", ""),
        ("sound_half_sum_returned_as_float", "--op sum", ""),
        ("sound_gemm_of_transposed_b", "--op matmul", ""),
        ("sound_matrix_times_vector", "--op matmul", ""),
        ("sound_product_of_squares", "--op matmul", ""),
        ("sound_unnormalised_softmax", "--op softmax", ""),
        ("sound_sum_of_96", "--op sum --size 96", ""),
        ("sound_sub_of_96", "--op sub --size 96", ""),
        ("sound_half_dot", "--op dot", ""),
        ("sound_cumsum_with_its_length_first", "--op cumsum", ""),
        ("sound_rms_norm_of_a_batch", "--op rms_norm", ""),
        ("sound_linear_layer", "--op matmul", ""),
        ("sound_sum_of_aligned_memory", "--op sum", ""),
        ("sum_returned_in_a_struct", "--op sum", "narrow-accumulator"),
        ("sum_on_top_of_its_result", "--op sum", "wrong-value"),
        ("matmul_dropping_columns", "--op matmul", "wrong-value"),
        ("dot_of_doubles_in_single", "--op dot", "narrow-accumulator"),
        ("sum_folding_its_input", "--op sum", "wrong-value"),
        ("sound_sub", "--op add", "wrong-value"),
        ("add_in_whole_vectors", "--op add", "wrong-value"),
        ("cumsum_carrying_across_rows", "--op cumsum", "wrong-value"),
        ("sum_reading_past_the_end", "--op sum", "wrong-value"),
        ("sum_in_bfloat16", "--op sum --dtype bf16", "narrow-accumulator"),
        ("mean_of_nothing_traps", "--op mean", "crash inexact-integer result-dtype"),
    ],
)
def test_each_form_of_signature(name, flags, rules, assert_reproduced):
    run = audit(KERNELS, name, *flags.split())
    assert {finding["rule"] for finding in run.alarms()} == set(rules.split())
    assert run.status == bool(rules)
    if rules:
        assert_reproduced(run.findings())


@pytest.mark.slow
def test_a_library_is_read_from_its_debug_information_or_else_needs_a_dtype(tmp_path):
    for name, flags in (("described.so.1", ["-g"]), ("k.DYLIB", ["-g"]), ("bare.so", [])):
        command = ["cc", "-shared", "-fPIC", *flags, KERNELS, "-lm", "-o", tmp_path / name]
        subprocess.run(command, check=True)
    assert audit("described.so.1", "sum_one_by_one", "--op=sum", cwd=tmp_path).findings()
    assert audit("k.DYLIB", "sum_one_by_one", "--op=sum", cwd=tmp_path).findings()
    audit("bare.so", "sound_sum", "--op=sum", cwd=tmp_path).assert_refused("with --dtype")
    assert audit("bare.so", "sound_sum", "--op=sum", "--dtype=f32", cwd=tmp_path).status == 0
    audit("bare.so", "gone", "--op=sum", "--dtype=f32", cwd=tmp_path).assert_refused("gone")


@pytest.mark.slow
def test_ziglang_compiles_where_there_is_no_compiler(tmp_path):
    assert shutil.which("cc", path=str(tmp_path)) is None
    run = audit(KERNELS, "sum_one_by_one", "--op=sum", env={"PATH": str(tmp_path), "CC": ""})
    assert [finding["rule"] for finding in run.findings()] == ["error-growth"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "source", "flags", "cause"),
    [
        ("k.c", "float f(const float *x, int n) { return x[0] }", "", "cannot compile k.c"),
        ("k.c", "float g(const float *x, int n) { return x[n]; }", "", "defines no function f"),
        ("k.c", "float f(const float *x) { return *x; }", "", "0 integer parameters"),
        ("k.c", "void f(const float *x, int n) {}", "", "neither returns its result"),
        ("k.c", "float f(float *x, int n) { return 0; }", "--dtype=f64", "takes float32, not"),
        ("k.c", "void f(const void *x, void *y, int n) {}", "", "give it with one --dtype"),
        ("k.c", "float f(const float *a, const float *b, int n) { return 0; }", "", "--op dot"),
        ("k.c", "extern float t; float f(float *x, int n) { return t; }", "", "it needs t from"),
        ("k.h", '#include "gone.h"', "", "Give its folder in CFLAGS"),
        ("k.dll", "MZ", "", "give its element type with --dtype"),
        ("k.so", "not a library", "", "not a shared library"),
    ],
)
def test_bad_kernels_are_refused(tmp_path, file, source, flags, cause):
    (tmp_path / file).write_text(source)
    arguments = ("--call", f"{file}:f", "--op", "sum", *flags.split())
    opcheck("dtype-audit", *arguments, cwd=tmp_path).assert_refused(cause)


DOT = """
real dot(const real *a, const real *b, int n) {
    float total = 0;
    for (int i = 0; i < n; i++)
        total += a[i] * b[i];
    return total;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"k.h": f"void elsewhere(void);\nvoid g(void) {{ elsewhere(); }}\nstatic inline {DOT}"},
        {"k.h": f"#ifdef K_IMPLEMENTATION\ninline {DOT}\n#endif"},
        {"k.h": f"namespace other {{}}\n{DOT}"},
        {"k.h": "real dot(const real *, const real *, int);", "k.cpp": DOT},
    ],
)
def test_a_header_is_built_with_its_projects_includes(tmp_path, files, assert_reproduced):
    for folder in ("include", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / "include" / "real.h").write_text("typedef double real;")
    for name, text in files.items():
        (tmp_path / "src" / name).write_text(f'#include "real.h"\n{text}')
    run = audit("k.h", "dot", "--op=dot", cwd=tmp_path / "src")
    (finding,) = run.findings()
    assert (finding["evidence"]["bits"], finding["location"]["path"]) == (24, list(files)[-1])
    assert_reproduced([finding])


@pytest.mark.slow
def test_the_file_that_fills_a_kernels_table_is_linked_and_run_first(tmp_path, assert_reproduced):
    uses_table = DOT.replace("real", "double").replace("a[i] *", "scales[1] * a[i] *")
    (tmp_path / "k.c").write_text(f"extern double scales[2];{uses_table}")
    (tmp_path / "tables.c").write_text(
        "double scales[2];\nconst char *version = K_VERSION;\n"
        "void k_init(void) {\n    scales[1] = 1;\n}\n"
    )
    run = audit("k.c", "dot", "--op=dot", cwd=tmp_path)
    assert [finding["evidence"]["bits"] for finding in run.findings()] == [24]
    assert "tables.c, and k_init() is called first" in run.report["notices"][0]
    assert_reproduced(run.findings())


@pytest.mark.slow
def test_a_cxx_function_is_named_with_its_namespace_and_its_template_arguments(tmp_path):
    (tmp_path / "k.hpp").write_text(f"namespace la {{ template <class real> {DOT} }}")
    (finding,) = audit("k.hpp", "la::dot<double>", "--op=dot", cwd=tmp_path).findings()
    assert (finding["evidence"]["bits"], finding["location"]["line"]) == (24, 2)
    opcheck("dtype-audit", "--call=k.hpp:dot", "--op=dot", cwd=tmp_path).assert_refused("la::dot")


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the intrinsic is x86's")
def test_intrinsics_are_built_for_this_cpu(tmp_path):
    source = DOT.replace("real", "double").replace("= 0;", "= _mm_crc32_u8(0, 0);", 1)
    (tmp_path / "k.c").write_text(f"#include <nmmintrin.h>{source}")
    assert audit("k.c", "dot", "--op=dot", cwd=tmp_path).findings("narrow-accumulator")
