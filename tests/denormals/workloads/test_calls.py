import pytest

from harness import ENVIRONMENTS, check

slow = pytest.mark.slow


@pytest.fixture
def bench(cases):
    def run(spec, *options, budget=0.8):
        return check("bench-denormals", "--call", spec, "--budget", budget, *options, cwd=cases)

    return run


def exposed_lines(run):
    return {f["location"]["line"] for f in run.alarms() if f["rule"] == "denormal-exposure"}


def test_clean(bench):
    run = bench("workloads.py:clean")
    assert (run.status, run.findings()) == (0, [])


def test_divides_subnormals(bench, marked, traps):
    run = bench("workloads:divides_subnormals")
    assert run.status == 1
    assert exposed_lines(run) == {marked("workloads.py", "expect: denormal-exposure")}
    finding = run.findings("denormal-exposure")[0]
    assert "numpy" in finding["evidence"]["library"]
    assert "opcheck.flush_denormals()" in finding["fix"]
    assert [f["severity"] for f in run.findings("flush-changes-result")] == ["note"]


def test_needs_subnormals(bench):
    run = bench("workloads.py:needs_subnormals", "--no-locate")
    (finding,) = run.findings("flush-changes-result")
    assert finding["severity"] == "warning"
    assert finding["evidence"]["new_nan"] == finding["evidence"]["total"] == 1 << 16
    assert run.findings("denormal-exposure") == []


@slow
def test_each_mode_has_its_own_state(bench, marked, traps):
    run = bench("callables.py:keeps_state")
    assert exposed_lines(run) == {marked("callables.py", "# in place")}
    assert run.findings("flush-changes-result")[0]["evidence"]["want"] > 0


@slow
def test_every_mode_makes_the_same_calls(bench):
    assert bench("callables.py:counts_calls").findings() == []


@slow
def test_a_result_that_changes_only_after_some_calls(bench):
    run = bench("callables.py:decays_late", "--no-locate", budget=1)
    assert [f["severity"] for f in run.findings("flush-changes-result")] == ["warning"]


@slow
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("unseeded", "differs from itself"),
        ("returns_nothing", "no values"),
        ("returns_an_object", "type object were not compared"),
    ],
)
def test_results_that_cannot_be_judged(bench, name, reason):
    run = bench(f"callables.py:{name}")
    assert (run.status, run.findings()) == (0, [])
    assert any(reason in row["reason"] for row in run.table("coverage"))
    assert "the same" not in run.report["conclusion"]


@slow
def test_an_exception_that_only_flushing_causes(bench):
    (finding,) = bench("callables.py:divides_by_subnormal").findings("flush-changes-result")
    assert "ZeroDivisionError" in finding["message"]


@slow
def test_a_mode_left_changed(bench):
    (finding,) = bench("callables.py:leaves_flushing_on", "--no-locate").findings("mode-changed")
    assert finding["severity"] == "warning"
    assert finding["evidence"] == {"before": "ieee", "after": "ftz+daz"}


@slow
def test_a_mode_undone(bench):
    (finding,) = bench("callables.py:turns_flushing_off").findings("mode-changed")
    assert "undoes the mode" in finding["message"]


@slow
def test_a_python_pool_left_out_and_its_repair(bench, marked, traps):
    run = bench("callables.py:flushes_one_thread", budget=2)
    assert 'threads="all"' in run.findings("mixed-thread-modes")[0]["fix"]
    assert exposed_lines(run) == {marked("callables.py", "# in the pool")}
    assert bench("callables.py:flushes_all_threads", budget=2).alarms() == []


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("callables.py:raises", "raised ValueError: no good (at "),
        ("workloads.py:claen", "did you mean clean?"),
        pytest.param("missing.py:f", "no such file", marks=slow),
        pytest.param("os:abort", "SIGABRT", marks=slow),
        pytest.param("callables.py:generator", "generator", marks=slow),
        pytest.param("callables.py:runs_out", "ZeroDivisionError", marks=slow),
        pytest.param("math:sqrt", "TypeError", marks=slow),
    ],
)
def test_refusals(bench, spec, cause):
    # Each fails early, but one only on its fifth call, which a short budget might not reach.
    bench(spec, budget=60).assert_refused(cause)


@slow
@pytest.mark.parametrize(
    "start",
    [
        "def step(): return subprocess.check_output([sys.executable, '-c', WORK])",
        "child = subprocess.Popen([sys.executable, '-uc', 'while not input():' + WORK], "
        "stdin=-1, stdout=-1, bufsize=0)\n"
        "def step(): child.stdin.write(b'\\n'); return child.stdout.readline()\n"
        "step()",
    ],
    ids=["in the call", "in the import"],
)
def test_child_processes_are_flushed_and_sampled(bench, tmp_path, traps, start):
    work = "print(sum(5e-320 * i for i in range(500_000)) * 1e300)"
    (tmp_path / "parent.py").write_text(f"import subprocess, sys\nWORK = {work!r}\n{start}")
    run = bench(f"{tmp_path}/parent.py:step")
    assert run.findings("mode-changed") == run.report["unchecked"] == []
    assert run.findings("denormal-exposure")
    assert run.findings("flush-changes-result")[0]["evidence"]["got"] == 0
    # The parent alone, which only waits, takes microseconds.
    assert all(row["seconds"] > 0.003 for row in run.table("slowdown"))


@slow
@pytest.mark.parametrize(("flags", "env"), [(["-static"], None), ([], {})], ids=["static", "env"])
def test_a_child_without_the_library_is_unchecked_not_clean(bench, build, tmp_path, flags, env):
    argv = [str(build("habits.c", *flags)), "rare"]
    (tmp_path / "parent.py").write_text(
        f"import subprocess\ndef step(): subprocess.check_call({argv!r}, env={env!r})"
    )
    run = bench(f"{tmp_path}/parent.py:step")
    assert run.status == 2
    assert "did not load" in run.report["unchecked"][0]["reason"]


@slow
def test_a_file_as_windows_saves_it(bench, tmp_path, cases, marked, traps):
    copy = tmp_path / "Mes Modèles.PY"
    copy.write_text((cases / "workloads.py").read_text(), "utf-8-sig", newline="\r\n")
    finding = bench(f"{copy}:divides_subnormals").findings("denormal-exposure")[0]
    assert finding["location"]["line"] == marked("workloads.py", "expect: denormal-exposure")
    assert finding["snippet"].endswith("# expect: denormal-exposure")


@slow
def test_work_done_before_the_mode_is_set_is_not_taken_for_undoing_it(bench, tmp_path):
    (tmp_path / "busy.py").write_text(
        "import hashlib, threading, time\n"
        "def churn():\n"
        "    while True: hashlib.md5(bytes(1 << 20))\n"
        "threading.Thread(target=churn, daemon=True).start()\n"
        "time.sleep(0.2)\n"
        "step = int\n"
    )
    assert bench(f"{tmp_path}/busy.py:step", budget=0.1).findings() == []


@slow
def test_a_call_that_hangs(bench):
    bench("callables.py:hangs", "--timeout", 2).assert_refused("did not finish in 2 s")


@pytest.mark.needs("paddle2")
def test_another_environment(bench, marked, traps):
    run = bench("workloads.py:divides_subnormals", "--python", ENVIRONMENTS["paddle2"])
    assert exposed_lines(run) == {marked("workloads.py", "expect: denormal-exposure")}


@pytest.mark.needs("torch")
def test_adam_with_decayed_state(bench, marked, traps):
    run = bench("with_torch.py:train", budget=2)
    assert exposed_lines(run) == {marked("with_torch.py", "# adam")}
    finding = run.findings("denormal-exposure")[0]
    assert finding["location"]["path"] == "with_torch.py"
    assert "torch" in finding["evidence"]["library"]
    assert "torch.set_flush_denormal(True)" in finding["fix"]
    assert run.findings("mixed-thread-modes") == run.findings("mode-changed") == []


@pytest.mark.needs("torch")
def test_a_library_that_keeps_ieee_mode_to_itself_is_no_alarm(bench, traps):
    assert bench("with_torch.py:clean_in_mkl", budget=2).alarms() == []


@pytest.mark.needs("torch")
def test_set_flush_denormal_misses_a_running_pool(bench):
    run = bench("with_torch.py:flushes_too_late", budget=3)
    (finding,) = run.findings("mixed-thread-modes")
    assert finding["evidence"]["flushing"] == 1
    assert "before the first torch operation" in finding["fix"]
    assert run.findings("mode-changed")[0]["evidence"]["after"] == "ftz+daz"


@pytest.mark.needs("jax")
def test_a_pool_that_flushes_by_design_is_no_alarm(bench, tmp_path):
    (tmp_path / "model.py").write_text(
        "import jax\nx = jax.numpy.ones((300, 300))\nstep = lambda: jax.nn.softmax(x @ x)\n"
    )
    assert bench(f"{tmp_path}/model.py:step", budget=2).alarms() == []


@slow
def test_a_call_that_flushes_by_itself_has_no_ieee_result(bench):
    run = bench("callables.py:flushes_by_itself")
    assert "Whether flushing is safe is unknown" in run.report["conclusion"]
    assert any("no IEEE run" in row["reason"] for row in run.table("coverage"))


@slow
def test_a_file_that_a_call_writes(bench, tmp_path):
    out = tmp_path / "out.txt"
    (tmp_path / "saves.py").write_text(
        f"TINY = 5e-320\ndef step(): open({str(out)!r}, 'w').write(str(TINY * 1e300 > 0))"
    )
    run = bench(f"{tmp_path}/saves.py:step", "--result", out, "--no-locate")
    assert run.findings("flush-changes-result")[0]["severity"] == "warning"
    assert out.read_text() == "True"


@slow
def test_subnormals_that_come_late_are_found_and_timed_in_that_state(bench, marked, traps):
    run = bench("callables.py:decays_for_830_calls", budget=3)
    assert exposed_lines(run) == {marked("callables.py", "# momentum")}
    assert "Subnormals first appear after about" in run.report["conclusion"]
    assert (
        "after a warm-up of"
        in next(t for t in run.report["tables"] if t["name"] == "slowdown")["caption"]
    )
    (instruction,) = run.findings("denormal-exposure")[0]["evidence"]["instructions"]
    assert (instruction["kind"], instruction["dtype"]) == ("multiply", "float32")
    assert instruction["this_cpu"]["slowdown"] > 0


@slow
def test_warmup_skips_ahead(bench, traps):
    run = bench("callables.py:decays_for_830_calls", "--warmup", 1000, budget=0.2)
    assert run.report["conclusion"].startswith("In calls 1,001 to")
