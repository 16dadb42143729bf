import shlex
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, Run, check, opcheck
from opcheck.process import PIPE, spawn


def bench(*argv, options=("--budget", "0.7"), **keywords):
    return check("bench-denormals", *options, "--", *argv, **keywords)


def rules(run):
    return {finding["rule"] for finding in run.alarms()} - {"denormal-slowdown"}


def test_the_marks_in_decay(build, marked, cases, traps):
    run = bench(build("decay.c"), cwd=cases)
    assert run.status == 1
    (finding,) = run.findings("denormal-exposure")
    assert finding["severity"] == "warning"
    assert finding["location"]["path"] == "decay.c"
    assert finding["location"]["line"] == marked("decay.c", "expect: denormal-exposure")
    assert "1e-43f" in finding["snippet"]
    assert finding["evidence"]["symbol"] == "ring_down"
    assert finding["evidence"]["library"].endswith("decay")
    assert "OPCHECK_FLUSH_SCOPE" in finding["fix"]
    assert [f["severity"] for f in run.findings("flush-changes-result")] == ["note"]
    rows = run.table("slowdown")
    assert {"ieee", "ftz+daz"} <= {row["mode"] for row in rows}
    assert {"kernel", "dtype", "isa", "density", "slowdown", "low", "high"} <= rows[0].keys()


def test_the_example_and_its_repair(build, traps):
    faulty, repaired = (
        bench(build(ROOT / "examples" / "denormals" / name)) for name in ("faulty.c", "repaired.c")
    )
    assert (faulty.status, rules(faulty)) == (1, {"denormal-exposure"})
    assert (repaired.status, repaired.alarms()) == (0, [])
    assert "turns flushing on" in repaired.findings("mode-changed")[0]["message"]


@pytest.mark.slow
def test_a_packaged_program_gets_a_switch_that_needs_no_rebuild(build, tmp_path, traps):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "bin").mkdir()
    program = shutil.copy(build("habits.c", "-g0"), tmp_path / "bin")
    (finding,) = bench(program, "plain").findings("denormal-exposure")
    assert "-g" not in " ".join(finding["details"]).split()
    assert "OPCHECK_FLUSH_SCOPE" not in finding["fix"]
    command = f"{finding['fix'].splitlines()[-1]} {shlex.quote(program)} needs"
    assert subprocess.run(["sh", "-c", command]).returncode == 3


@pytest.mark.slow
def test_the_time_of_a_run_leaves_out_its_waits():
    run = bench("sleep", "0.2", options=["--no-locate", "--budget", "0.1"])
    assert all(0 < row["seconds"] < 0.1 for row in run.table("slowdown"))


@pytest.mark.slow
def test_warmup_runs_come_on_top(tmp_path):
    options = ["--warmup", "40", "--no-locate", "--budget", "0.01"]
    bench("sh", "-c", "echo >> count", options=options, cwd=tmp_path)
    assert (tmp_path / "count").read_text().count("\n") > 40


def test_a_program_that_undoes_the_mode_is_not_called_no_slower(build):
    run = bench(build("habits.c"), "undoes")
    (finding,) = run.findings("mode-changed")
    assert finding["severity"] == "warning"
    assert finding["evidence"]["mode"] == "ieee"
    assert "slowdown" not in [table["name"] for table in run.report["tables"]]


@pytest.mark.slow
def test_a_pool_that_started_before_the_flush(build):
    run = bench(build("habits.c"), "late_flush")
    (finding,) = run.findings("mixed-thread-modes")
    assert (finding["evidence"]["flushing"], finding["evidence"]["ieee"]) == (1, 1)
    assert sorted(row["flushing %"] for row in run.table("threads")) == [0, 100]


@pytest.mark.slow
def test_a_pool_that_started_after_the_flush(build):
    assert bench(build("habits.c"), "early_flush").alarms() == []


@pytest.mark.slow
def test_a_printed_time_does_not_hide_the_result_beside_it(build):
    run = bench(build("habits.c"), "timed", options=["--no-locate", "--budget", "2"])
    assert rules(run) == {"flush-changes-result"}
    (finding,) = run.findings("flush-changes-result")
    assert (finding["evidence"]["differing"], finding["evidence"]["got"]) == (1, 0)
    assert any("differs from itself" in row["reason"] for row in run.table("coverage"))


@pytest.mark.slow
def test_a_program_that_fails_only_when_flushed(build):
    run = bench(build("habits.c"), "needs")
    (finding,) = run.findings("flush-changes-result")
    assert finding["severity"] == "warning"
    assert "exited with status 3" in finding["message"]


@pytest.mark.slow
def test_a_program_that_works_only_once_is_not_blamed_on_flushing(tmp_path):
    bench("mkdir", tmp_path / "once").assert_refused("exited with status 1")


@pytest.mark.slow
def test_every_run_gets_stdin():
    run = bench("grep", "-q", "needle", stdin="hay\nneedle\n")
    assert (run.status, run.findings()) == (0, [])


def on_a_pipe(*arguments, writer):
    """Runs bench-denormals with the output of `writer`, a shell command, on its stdin."""
    argv = [sys.executable, "-m", "opcheck", "bench-denormals", "--budget", "0.2", *arguments]
    with spawn(["sh", "-c", writer], stdout=PIPE) as shell:
        done = subprocess.run(argv, stdin=shell.stdout, capture_output=True, text=True, timeout=120)
    return Run(done.returncode, done.stdout, done.stderr)


@pytest.mark.slow
def test_a_slow_producer_is_waited_for(tmp_path):
    started = tmp_path / "started"
    writer = f"until [ -e '{started}' ]; do sleep 0.1; done; sleep 1.2; echo needle"
    run = on_a_pipe("--", "sh", "-c", f"touch '{started}'; grep needle", writer=writer)
    assert run.status == 0, run.stderr


@pytest.mark.slow
def test_a_silent_pipe_holds_up_only_a_program_that_reads_it():
    assert on_a_pipe("--", "echo", "1", writer="sleep 600").status == 0
    on_a_pipe("--timeout", "1", "--", "cat", writer="sleep 600").assert_refused("stdin did not end")


QUICK = ("--budget", "0.3")


def test_a_result_file_is_compared_and_left_as_ieee_mode_writes_it(build, tmp_path):
    run = bench(
        build("habits.c"),
        "saves",
        options=[*QUICK, "--no-locate", "--result", "out.txt"],
        cwd=tmp_path,
    )
    (finding,) = run.findings("flush-changes-result")
    assert (finding["severity"], finding["evidence"]["at"]) == ("warning", "out.txt line 1")
    assert (tmp_path / "out.txt").read_text() == "1\n"


@pytest.mark.slow
def test_the_report_says_that_only_stdout_was_compared(build, tmp_path):
    run = bench(build("habits.c"), "saves", options=QUICK, cwd=tmp_path)
    assert "safe is unknown. Only stdout was compared." in run.report["conclusion"]
    assert any("--result out.txt" in row["reason"] for row in run.table("coverage"))
    conclusion = bench("echo", "1", options=QUICK, cwd=tmp_path).report["conclusion"]
    assert "leaves stdout the same. If it writes files, compare them" in conclusion


@pytest.mark.slow
def test_a_run_that_fails_when_flushed_is_not_the_last(build, tmp_path):
    run = bench(build("habits.c"), "saves_and_fails", options=QUICK, cwd=tmp_path)
    assert (run.status, (tmp_path / "out.txt").read_text()) == (1, "1\n")


@pytest.mark.slow
def test_a_file_from_an_earlier_run_is_no_result(build, tmp_path):
    options = [*QUICK, "--result", "out.txt"]
    run = bench(build("habits.c"), "saves_if_nonzero", options=options, cwd=tmp_path)
    assert "flush-changes-result" in rules(run)
    run = bench("echo", "1", options=options, cwd=tmp_path)
    assert run.status == 2
    assert "does not write" in run.report["unchecked"][0]["reason"]


def test_a_static_program(build):
    bench(build("habits.c", "-static"), "needs").assert_refused("statically linked")


@pytest.mark.slow
def test_a_static_child_is_unchecked_not_clean(build):
    run = bench("sh", "-c", '"$0" rare; true', build("habits.c", "-static"))
    assert run.status == 2
    assert any("did not load" in item["reason"] for item in run.report["unchecked"])
    assert "None of this holds" in run.report["conclusion"]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "status"), [(["env", "-i"], 2), (["env"], 0)])
def test_a_brief_program_behind_a_cleared_environment(build, env, status):
    run = bench(*env, build("habits.c"), "brief")
    assert (run.status, bool(run.report["unchecked"])) == (status, status == 2)


@pytest.mark.slow
def test_too_few_runs_and_no_sampling_is_unchecked():
    run = bench("sleep", "0.1", options=["--no-locate", "--budget", "0.1"])
    assert run.status == 2
    assert "raise --budget" in run.report["unchecked"][0]["reason"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--", "sh", "-c", "echo out of cheese >&2; exit 4"], "status 4: out of cheese"),
        (["--timeout", "0.2", "--", "sleep", "60"], "did not finish in 0.2 s"),
        (["train.py"], "use -- python train.py"),
        (["--call", "a:b", "--", "true"], "--call does not go with a program"),
        (["--kernel", "div", "--", "true"], "--kernel does not go with a program"),
        (["--result", "out"], "--result needs --call or a program"),
        (["--result", "/dev/null", "--", "true"], "not a regular file"),
        (["--dim", "n=3"], "--dim needs --onnx"),
        (["--onnx", "m.onnx", "--dim", "n"], "is not NAME=N"),
        (["--density", "nan"], "not a number"),
    ],
)
def test_refusals(arguments, cause):
    opcheck("bench-denormals", *arguments).assert_refused(cause)


@pytest.mark.slow
def test_without_a_workload_it_surveys():
    options = "--kernel div --dtype f32 --density 0.5 --size 256 --budget 0.2"
    run = check("bench-denormals", *options.split())
    assert run.status == 0
    assert {(row["dtype"], row["density"]) for row in run.table("slowdown")} == {("float32", 0.5)}
