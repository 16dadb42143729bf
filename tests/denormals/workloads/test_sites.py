import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ENVIRONMENTS
from opcheck.binary.demangling import short_symbol
from opcheck.binary.lines import SourceLine
from opcheck.denormals.workloads.instructions import kinds_in
from opcheck.denormals.workloads.sites import SiteFinder

pytestmark = pytest.mark.usefixtures("traps")


@pytest.fixture
def sites(sampled):
    def found(*argv):
        done, trace = sampled(*argv)
        assert done.status == 0, done.stderr
        with SiteFinder() as finder:
            return finder.exposure([trace]).sites

    return found


@pytest.fixture
def line(cases, marked):
    return lambda source, text: SourceLine(str(cases / source), marked(source, text))


@pytest.mark.parametrize("flags", [(), ("-gdwarf-4", "-no-pie"), ("-gz", "-O0")])
def test_a_static_function_and_its_line(sites, build, line, flags):
    site = sites(build("habits.c", *flags), "plain")[0]
    assert (site.place.symbol, site.place.line) == ("scale", line("habits.c", "scales"))


def test_a_loop_that_is_all_subnormals_is_an_alarm(sites, build):
    # A virtual machine's host can delay the traps of a whole run, which hides its share.
    runs = (sites(build("habits.c"), "steady") for _ in range(5))
    assert any(site.is_alarm and site.share.value > 0.5 for site, *_ in runs)


@pytest.mark.parametrize(("habit", "kind"), [("plain", "float32 multiply"), ("narrows", "convert")])
def test_the_kind_of_instruction(sites, build, habit, kind):
    assert list(map(str, kinds_in(sites(build("habits.c"), habit)[0].traps))) == [kind]


def test_a_library_is_named_with_the_line_that_called_it(sites, build, line):
    site = sites(build("habits.c"), "libm")[0]
    assert "libm" in site.place.library
    assert site.place.line == line("habits.c", "calls libm")


@pytest.mark.needs("c++")
@pytest.mark.parametrize("level", ["-O2", pytest.param("-O0", marks=pytest.mark.slow)])
def test_code_from_a_system_header_gets_the_users_line(sites, build, line, level):
    site = sites(build("inlined.cc", level, compiler="c++"))[0]
    assert site.place.line == line("inlined.cc", "// here")
    assert site.source.path.endswith("stl_numeric.h")
    assert short_symbol(site.place.symbol) in ("dsp::energy", "std::inner_product")


def test_a_stripped_program_has_only_its_name(sites, build):
    program = build("habits.c", "-s")
    place = sites(program, "plain")[0].place
    assert (place.library, place.symbol, place.line) == (str(program), None, None)


def test_sources_that_are_elsewhere(sites, build, cases, marked):
    site = sites(build("habits.c", f"-fdebug-prefix-map={cases}=/gone"), "plain")[0]
    assert site.place.line == SourceLine("/gone/habits.c", marked("habits.c", "scales"))


@pytest.mark.needs("objcopy")
def test_debug_information_in_another_file(sites, build, line, tmp_path):
    program, debug = shutil.copy(build("habits.c"), tmp_path), tmp_path / "habits.debug"
    subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={debug}", program], check=True)
    place = sites(program, "plain")[0].place
    assert (place.symbol, place.line) == ("scale", line("habits.c", "scales"))


def test_a_site_that_takes_nearly_every_trap_can_still_be_rare(sites, build, line):
    runs = [sites(build("habits.c"), "rare") for _ in range(3)]
    for (site,) in runs:
        assert site.place.line == line("habits.c", "seldom")
        assert len(site.traps) > site.share.ticks / 2
    # Each has only 50 ticks, on which chance can outweigh the truth.
    assert sum(not site.is_alarm for (site,) in runs) >= 2


def test_time_in_the_kernel_is_not_given_to_the_subnormal_that_follows(sites, build):
    (site,) = sites(build("habits.c"), "after_kernel")
    assert site.share.value < 0.2


def test_underflow_to_zero_is_no_site(sites, build):
    assert sites(build("habits.c"), "to_zero") == []


def test_what_the_program_flushes_is_no_site(sites, build):
    assert sites(build("habits.c"), "guarded") == []


def interpreters():
    found = [shutil.which(f"python3.{minor}") for minor in range(10, 15)]
    found += [str(path) for path in ENVIRONMENTS.values() if path.exists()]
    works = [
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    ]
    return [sys.executable, *(pytest.param(path, marks=pytest.mark.slow) for path in works)]


@pytest.fixture
def python(request, tmp_path):
    """A path, or a free-threaded version such as 3.14t, from PATH or else from conda-forge."""
    if Path(request.param).is_absolute():
        return request.param
    if found := shutil.which(f"python{request.param}"):
        return found
    if not shutil.which("micromamba"):
        pytest.skip(f"needs python{request.param}, or micromamba to install it")
    package = f"python-freethreading={request.param.removesuffix('t')}"
    create = ["micromamba", "create", "-qy", "-p", tmp_path / "env", "-c", "conda-forge", package]
    subprocess.run(create, check=True)
    return tmp_path / "env" / "bin" / "python"


FREE_THREADED = [pytest.param(version, marks=pytest.mark.slow) for version in ("3.13t", "3.14t")]


@pytest.mark.parametrize("python", interpreters() + FREE_THREADED, indirect=True)
def test_the_python_line(sites, tmp_path, python):
    script = tmp_path / "é 模型.py"
    script.write_text(
        "import statistics, threading, time\n"
        "def mean(x):\n"
        "    return statistics.fmean(x)\n"
        "def work():\n"
        "    while time.thread_time() < 0.15:\n"
        "        mean([5e-320] * 20000)\n"
        "threading.Thread(target=work).start()\n"
        "work()\n"
    )
    site = sites(python, script)[0]
    # Without the GIL, the second thread runs a copy of the bytecode.
    assert len({trap.thread for trap in site.traps}) == 2
    assert site.place.line == SourceLine(str(script), 3)
    assert Path(site.through.path).name == "statistics.py"
