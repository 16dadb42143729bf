"""opcheck scan-libs, end to end."""

import platform
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import opcheck as api
from harness import ROOT, check, opcheck

CONSTRUCTORS = Path(__file__).with_name("constructors.c")
METADATA = "Metadata-Version: 2.1\nName: fast-kernels\nVersion: 1.2.3\n"
EXTENSION = """
#include <Python.h>
void middle(void);
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ext"};
PyMODINIT_FUNC PyInit__ext(void) { middle(); return PyModule_Create(&module); }
"""


def build(library, code, *options):
    library.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", library]
    linking = [f"-L{library.parent}", "-Wl,-rpath,$ORIGIN,--no-as-needed", *options, "-lm"]
    include = "-I" + sysconfig.get_path("include")
    subprocess.run([*command, include, *linking], input=code, text=True, check=True)
    return library


def build_case(library, case, *options):
    return build(library, CONSTRUCTORS.read_text(), f"-D{case}", *options)


def fast_math():
    """The object that -Ofast links in up to gcc 12."""
    return subprocess.check_output(["gcc", "-print-file-name=crtfastmath.o"], text=True).strip()


def libraries_of(run):
    return sorted(Path(finding["evidence"]["library"]).name for finding in run.findings())


def reasons(run):
    return {Path(entry["subject"]).name: entry["reason"] for entry in run.report["unchecked"]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An installed package whose extension needs a library that needs a faulty one."""
    site = tmp_path_factory.mktemp("site é")
    package = site / "kernels"
    build(package / "libdeep.so", "int deep;", fast_math())
    build(package / "libinnocent.so", "int innocent;")
    build(package / "libmiddle.so", "void middle(void) {}", "-linnocent", "-ldeep")
    build(package / "_ext.so", EXTENSION, "-lmiddle")
    (package / "__init__.py").write_text("from . import _ext\n")
    (info := site / "fast_kernels-1.2.3.dist-info").mkdir()
    (info / "METADATA").write_text(METADATA)
    (info / "RECORD").write_text("".join(f"kernels/{f.name},,\r\n" for f in package.iterdir()))
    return site


def test_a_folder_names_the_library_its_package_and_the_flag(site):
    run = check("scan-libs", ".", cwd=site)
    (finding,) = run.findings("flush-on-load")
    evidence = finding["evidence"]
    assert (run.status, finding["severity"]) == (1, "error")
    assert (evidence["library"], evidence["flag"]) == ("kernels/libdeep.so", "-ffast-math")
    assert (evidence["package"], evidence["version"]) == ("fast-kernels", "1.2.3")
    assert "maintainer" in finding["fix"] and "user" in finding["fix"]
    assert len(run.table("libraries")) == 4


@pytest.mark.slow
def test_a_library_brings_its_bundled_dependencies(site):
    assert libraries_of(check("scan-libs", site / "kernels/_ext.so")) == ["libdeep.so"]
    assert check("scan-libs", site / "kernels/libinnocent.so").status == 0


STAGES = """
#include <Python.h>
#include "%s"
static unsigned saved;
static int enter(PyObject *module) { saved = get(); flush(); return 0; }
static int leave(PyObject *module) { set(saved); return 0; }
static int idle(PyObject *module) { work(); return 0; }
static PyModuleDef_Slot slots[] = {{Py_mod_exec, FIRST}, {Py_mod_exec, SECOND}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "staged", .m_slots = slots};
PyMODINIT_FUNC PyInit_staged(void) { work(); return PyModuleDef_Init(&module); }
"""


@pytest.mark.parametrize("level", [pytest.param("-O0", marks=pytest.mark.slow), "-O2"])
@pytest.mark.parametrize(
    ("first", "second", "status"), [("idle", "enter", 1), ("enter", "leave", 0)]
)
def test_the_exec_slots_of_an_extension(tmp_path, level, first, second, status):
    build(
        tmp_path / "staged.so",
        STAGES % CONSTRUCTORS,
        level,
        f"-DFIRST={first}",
        f"-DSECOND={second}",
    )
    probe = "import staged, sys; sys.exit(sys.float_info.min / 4 * 4 == 0)"
    assert subprocess.run([sys.executable, "-c", probe], cwd=tmp_path).returncode == status
    run = check("scan-libs", tmp_path)
    assert run.status == status
    assert [f["evidence"]["functions"][0] for f in run.findings()] == ["enter"] * status


def test_what_a_static_scan_may_miss_is_said_once(tmp_path):
    build(tmp_path / "plain.so", "int plain;")
    run = opcheck("scan-libs", tmp_path)
    assert (run.status, "cannot see every path: --import" in " ".join(run.stdout.split())) == (
        0,
        True,
    )
    assert "Not covered" not in run.stdout
    for name in "abcde":
        build_case(tmp_path / f"{name}.so", "SILENT_REGISTERS_A_CALLBACK")
    run = check("scan-libs", tmp_path)
    (row,) = run.table("coverage")
    assert (run.status, row["subject"]) == (0, "a.so, b.so, c.so and 2 more")
    assert "changes the mode" in row["reason"]
    assert [row["writes"] for row in run.table("libraries")] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("empty", "holds no shared"), ("k.dll", "no library was judged"), ("pure.whl", None)],
)
def test_a_scan_that_judged_nothing_passes_only_for_a_pure_wheel(tmp_path, path, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "k.dll").write_bytes(b"MZ" + bytes(99))
    with zipfile.ZipFile(tmp_path / "pure.whl", "w") as wheel:
        wheel.writestr("pure/__init__.py", "")
    run = check("scan-libs", path, cwd=tmp_path)
    assert run.status == (2 if cause else 0)
    assert not cause or cause in reasons(run)[path]


def test_a_wheel(site, tmp_path):
    with zipfile.ZipFile(tmp_path / "fast.WHL", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in site.rglob("*"):
            wheel.write(path, path.relative_to(site))
        wheel.writestr("kernels/other.pyd", b"MZ" + bytes(99))
        wheel.writestr("../escape.so", (site / "kernels/libdeep.so").read_bytes())
    run = check("scan-libs", ".", cwd=tmp_path)
    (finding,) = run.findings()
    assert finding["evidence"]["library"] == "fast.WHL/kernels/libdeep.so"
    assert "fast-kernels 1.2.3" in finding["message"]
    assert [row["subject"] for row in run.table("coverage")] == ["fast.WHL/kernels/other.pyd"]
    assert reasons(run) == {"escape.so": "its path leads outside the wheel"}


@pytest.mark.slow
def test_no_argument_scans_the_environment(site, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "kernels.pth").write_text(f"{site}\n")
    run = check("scan-libs", "--python", tmp_path / "env")
    assert (run.status, libraries_of(run)) == (1, ["libdeep.so"])


def test_a_helper_in_another_library_is_followed(tmp_path):
    build_case(tmp_path / "libhelper.so", "NONE")
    code = "void configure(int); __attribute__((constructor)) void start(void) { configure(ON); }"
    build(tmp_path / "libon.so", code, "-DON=1", "-lhelper")
    build(tmp_path / "liboff.so", code, "-DON=0", "-lhelper")
    (finding,) = check("scan-libs", tmp_path).findings()
    assert finding["evidence"]["functions"] == ["start", "configure in libhelper.so"]
    assert finding["evidence"]["flag"] is None
    assert finding["subject"].endswith("libon.so")


def test_scanning_runs_nothing(tmp_path):
    code = '__attribute__((constructor)) void start(void) { creat("ran", 0600); }'
    assert check("scan-libs", build(tmp_path / "lib.so", code), cwd=tmp_path).status == 0
    assert not (tmp_path / "ran").exists()


def test_import_names_a_dependency_of_a_dependency(site):
    run = check("scan-libs", "--import", "kernels", "--import", "decimal", cwd=site)
    (finding,) = run.findings()
    assert finding["evidence"]["library"] == "kernels/libdeep.so"
    assert finding["evidence"]["loaded_by"] == ["kernels/_ext.so", "kernels/libmiddle.so"]
    assert finding["evidence"]["version"] == "1.2.3"
    assert [row["mode"] for row in run.table("imports")] == ["ftz+daz", "ieee"]
    shown = subprocess.check_output([sys.executable, "-Bc", finding["reproducer"]], cwd=site)
    assert shown.split()[3::4] == [b"True", b"False"]


@pytest.mark.slow
def test_import_names_each_culprit_even_when_ctypes_loads_it(tmp_path):
    build_case(tmp_path / "libfirst.so", "FIRES_FTZ_ONLY")
    build_case(tmp_path / "libclean.so", "SILENT_GUARD")
    # Its mode comes from a computation that no static scan could follow.
    code = CONSTRUCTORS.read_text() + 'START { set(get() | atoi("1") * FLUSH); }'
    build(tmp_path / "libsecond.so", code)
    lines = [f"ctypes.CDLL('./lib{name}.so')" for name in ("first", "clean", "second")]
    (tmp_path / "loads.py").write_text("\n".join(["import ctypes", *lines]))
    run = check("scan-libs", "--import", "loads", cwd=tmp_path)
    assert libraries_of(run) == ["libfirst.so", "libsecond.so"]
    if platform.machine() == "x86_64":
        assert run.findings()[0]["evidence"]["modes"] == ["ftz"]


@pytest.mark.slow
def test_import_blames_the_line_or_init_function_that_asks_for_it(tmp_path):
    build_case(tmp_path / "libhelper.so", "NONE")
    build(tmp_path / "_ext.so", EXTENSION, "-Dmiddle=exported_flush", "-lhelper")
    code = "import ctypes\nhelper = ctypes.CDLL('./libhelper.so')\nhelper.configure(1)\nx = 1\n"
    (tmp_path / "asks.py").write_text(code)
    (tmp_path / "undoes.py").write_text(code + "helper.configure(0)\n")
    modules = [f"--import={name}" for name in ("asks", "undoes", "_ext")]
    static, line, init = check("scan-libs", "_ext.so", *modules, cwd=tmp_path).findings()
    assert (line["location"]["path"], line["location"]["line"]) == ("asks.py", 3)
    for finding in (static, init):
        assert finding["evidence"]["library"] == "_ext.so"
        assert finding["evidence"]["functions"][0] == "PyInit__ext"


@pytest.mark.slow
def test_the_advice_to_users_works(site):
    (site / "guarded.py").write_text(
        "import opcheck\nwith opcheck.flush_denormals(ftz=False, daz=False):\n    import kernels\n"
    )
    assert check("scan-libs", "--import", "guarded", cwd=site).status == 0


def test_imports_that_fail_are_unchecked(tmp_path):
    (tmp_path / "crashes.py").write_text("import os\nprint('noise')\nos.abort()\n")
    (tmp_path / "exits.py").write_text("raise SystemExit(0)\n")
    modules = [f"--import={name}" for name in ("crashes", "exits", "absent", "a/b.so", "json")]
    run = check("scan-libs", *modules, cwd=tmp_path)
    found = reasons(run)
    assert run.status == 2
    assert "SIGABRT" in found["import crashes"]
    assert "SystemExit" in found["import exits"]
    assert "No module named" in found["import absent"]
    assert "without --import" in found["b.so"]
    assert [row["module"] for row in run.table("imports")] == ["json"]


@pytest.mark.slow
def test_an_import_that_hangs_is_stopped(tmp_path):
    (tmp_path / "hangs.py").write_text("import time\ntime.sleep(600)\n")
    run = check("scan-libs", "--import", "hangs", "--timeout", "0.5", cwd=tmp_path)
    assert "no answer in 0.5 s" in reasons(run)["import hangs"]


@pytest.mark.slow
def test_an_interpreter_that_already_flushes_is_not_passed(site, tmp_path):
    library = site / "kernels/libdeep.so"
    (tmp_path / "sitecustomize.py").write_text(f"import ctypes\nctypes.CDLL({str(library)!r})\n")
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    run = check("scan-libs", "--import", "json", "--python", python)
    assert "before it imports anything, through libdeep.so" in reasons(run)["import json"]


def test_bad_files_are_refused_and_the_rest_is_scanned(site, tmp_path):
    good = (site / "kernels/libdeep.so").read_bytes()
    files = {
        "good.so.1.2": good,
        "cut.so": good[: len(good) // 3],
        "stub.so": good[:20],
        "empty.so": b"",
        "text.so": b"hello",
        "lfs.so": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
        "cut.whl": b"PK\x03\x04" + bytes(99),
        "mac.dylib": b"\xcf\xfa\xed\xfe" + bytes(99),
        "riscv.so": good[:18] + b"\xf3\x00" + good[20:],
        "libc.so": b"/* GNU ld script */\nGROUP ( libc.so.6 )\n",
        "notes.md": b"not a library",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "good.so").symlink_to("good.so.1.2")
    (tmp_path / "loop").symlink_to(".")
    subprocess.run(["gcc", "-xc", "-", "-Ofast", "-o", tmp_path / "program"], input=b"int main(){}")
    with zipfile.ZipFile(tmp_path / "bomb.whl", "w") as wheel:
        wheel.writestr("huge.so", good)
        wheel.filelist[0].file_size = 1 << 40
    run = check("scan-libs", ".", "absent.so", cwd=tmp_path)
    expected = {
        **{"cut.so": "truncated", "stub.so": "truncated", "cut.whl": "truncated"},
        **{"empty.so": "empty", "text.so": "not a shared library", "lfs.so": "Git LFS pointer"},
        **{"bomb.whl": "the limit is 1 GiB", "absent.so": "no such file"},
    }
    found = reasons(run)
    assert found.keys() == expected.keys()
    assert all(cause in found[name] for name, cause in expected.items()), found
    assert (run.status, libraries_of(run)) == (2, ["good.so.1.2"])
    assert {row["subject"] for row in run.table("coverage")} == {"mac.dylib", "riscv.so", "libc.so"}


@pytest.mark.slow
def test_the_example_and_its_repair(tmp_path):
    for name, status in (("flushes_on_load", 1), ("flushes_in_scope", 0)):
        code = (ROOT / "examples" / "scans" / f"{name}.c").read_text()
        library = build(tmp_path / f"{name}.so", code, "-O2", f"-I{api.get_include()}")
        run = opcheck("scan-libs", library.name, cwd=tmp_path)
        assert run.status == status
        assert ("error[flush-on-load]" in run.stdout) == bool(status)


@pytest.mark.slow
@pytest.mark.needs("torch", "jax", "onnxruntime", "h5py")
def test_the_frameworks_and_opcheck_itself_raise_no_alarm():
    run = check("scan-libs", "--import", "torch")
    assert (run.status, run.findings()) == (0, [])
    run = check("scan-libs")
    assert (run.status, run.findings()) == (0, [])
    assert any("/h5py/" in row["library"] for row in run.table("libraries"))
    assert any("libtorch_cpu" in row["library"] for row in run.table("libraries"))


@pytest.mark.slow
@pytest.mark.needs("pip")
def test_ctranslate2_is_caught_both_ways(tmp_path):
    target = ["--python-version=3.11", "--platform=manylinux2014_x86_64", "--no-deps"]
    pip = [sys.executable, "-m", "pip", "download", "-q", "ctranslate2==3.1.0", *target]
    subprocess.run(pip, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    runs = [check("scan-libs", wheel)]
    if sys.version_info[:2] == (3, 11) and platform.machine() == "x86_64":
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path)
        runs.append(check("scan-libs", "--import", "ctranslate2", cwd=tmp_path))
    for run in runs:
        (finding,) = run.findings()
        assert "libctranslate2" in finding["evidence"]["library"]
        assert (finding["evidence"]["version"], finding["evidence"]["flag"]) == (
            "3.1.0",
            "-ffast-math",
        )


def test_a_baseline_follows_a_wheel_through_folders_and_versions(site, tmp_path):
    def scan(*args, cwd=tmp_path):
        return check("scan-libs", "--baseline", tmp_path / "b.json", *args, cwd=cwd)

    for folder in ("dist", "sub"):
        (tmp_path / folder).mkdir()
    with zipfile.ZipFile(old := tmp_path / "dist/p-1.0.whl", "w") as wheel:
        wheel.write(site / "kernels/libdeep.so", "p/libdeep.so")
    scan("dist", "--update-baseline")
    assert scan("../dist", cwd=tmp_path / "sub").status == 0
    new = old.rename(old.with_name("p-1.1.whl"))
    assert "holds 1 finding: 0 added" in scan("dist", "--update-baseline").stderr
    new.unlink()
    build(tmp_path / "dist/clean.so", "int clean;")
    assert scan("sub").report["gate"]["stale"] == []
    (stale,) = scan("dist").report["gate"]["stale"]
    assert stale["subject"] == "dist/p-1.1.whl/p/libdeep.so"


def test_a_deleted_library_vouches_for_its_next_version_and_no_other(tmp_path):
    scan = ("scan-libs", ".", "--baseline", "b.json")
    library = build(tmp_path / "liba.so.1", "int a;", fast_math())
    check(*scan, "--update-baseline", cwd=tmp_path)
    for name, status in (("liba.so.2", 0), ("libb.so.1", 1)):
        library = library.rename(tmp_path / name)
        assert check(*scan, cwd=tmp_path).status == status
