"""Starting and ending the program, what is watched, and what is said to be unseen."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from watching import CACHING, alone, assert_marks, assert_same, watch, write

from harness import ROOT, check, opcheck

MIX = 'import numpy as np\nnp.ones(2, "float32") + np.ones(2)  # mix\n'
# No numpy, so that these start quickly: anything with these three attributes is an array.
ARRAYS = """
class Array:
    shape, dtype, __dlpack__ = (2,), None, None
    def __init__(self, dtype):
        self.dtype = dtype
    def __add__(self, other):
        return other
Array("float32") + Array("float64")  # mix
"""
SOUND = ARRAYS.replace('"float64")  # mix', '"float32")')


def reasons(run):
    return " ".join(entry["reason"] for entry in run.report["unchecked"])


def test_the_example_and_its_repair():
    folder = ROOT / "examples" / "watching"
    faulty, repaired = watch(folder, "faulty.py"), watch(folder, "repaired.py")
    assert [f["rule"] for f in faulty.alarms()] == ["reduction-drift", *["mixed-dtypes"] * 2]
    assert (faulty.status, repaired.status, repaired.findings()) == (1, 0, [])


def test_the_report_has_stdout_to_itself(tmp_path):
    write(tmp_path, "print('hello')" + ARRAYS)
    run = opcheck("dtype-audit", "--python", sys.executable, "--", "program.py", cwd=tmp_path)
    assert run.stderr == "hello\n"
    assert "--> program.py:8:1" in run.stdout and "hello" not in run.stdout


def test_it_runs_with_stderr_closed(tmp_path):
    write(tmp_path, "print('hello')" + ARRAYS)
    line = '"$0" -m opcheck dtype-audit --format json -- "$0" program.py 2>&-'
    done = subprocess.run(["sh", "-c", line, sys.executable], cwd=tmp_path, capture_output=True)
    assert (done.returncode, len(json.loads(done.stdout)["findings"])) == (1, 1)


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("raise ValueError", 1, "exited with status 1"),
        ("import os; os.kill(os.getpid(), 9)", -9, "was killed by SIGKILL"),
    ],
)
def test_a_failed_program_is_reported_as_far_as_it_got(tmp_path, ending, status, words):
    write(tmp_path, ARRAYS + ending)
    run = watch(tmp_path, "program.py")
    assert (run.status, len(run.alarms()), run.table("program")[0]["status"]) == (2, 1, status)
    assert words in reasons(run)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "python", "-I", "program.py"], "under python -I"),
        (["--", "python3", "-W", "error", "-uS", "program.py"], "under python -S"),
        (["--", "python", "-E", "-m", "program"], "under python -E"),
        (["--", "python", "absent.py"], "absent.py: no such file"),
        (["--", "./absent"], "cannot run ./absent"),
        (["--include", "src/pkg", "--", "python", "program.py"], "the name that imports it"),
        (["--python", sys.executable, "--", "./run.sh"], "not a command of that environment"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, arguments, cause):
    write(tmp_path, ARRAYS)
    opcheck("dtype-audit", *arguments, cwd=tmp_path).assert_refused(cause)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["true"], "watching never started"),
        (["sh", "-c", '"$0" -I program.py', sys.executable], "watching never started"),
        ([sys.executable, "-c", "x = 1; x + x"], "only files are watched"),
        ([sys.executable, "-"], "only files are watched"),
        ([sys.executable, "-m", "platform"], "no source file outside site-packages"),
    ],
)
def test_a_program_that_was_not_watched_is_not_clean(tmp_path, command, words):
    write(tmp_path, ARRAYS)
    run = check("dtype-audit", "--", *command, cwd=tmp_path)
    assert run.status == 2 and words in reasons(run)


@pytest.mark.parametrize(
    "runner",
    [
        "cProfile -o profile program.py",
        pytest.param("trace --listfuncs program.py", marks=pytest.mark.slow),
        pytest.param("coverage run program.py", marks=pytest.mark.needs("coverage")),
        pytest.param("coverage run --branch -m program", marks=pytest.mark.needs("coverage")),
    ],
)
def test_a_script_that_a_runner_compiles_itself_is_watched(tmp_path, runner):
    program = write(tmp_path, ARRAYS)
    assert_marks(watch(tmp_path, "-m", *runner.split()), program)


def test_a_script_that_a_runner_hides_is_unchecked(tmp_path):
    write(tmp_path, "import sys; exec(open(sys.argv[1]).read())", "site-packages/runner.py")
    write(tmp_path, "import library")
    write(tmp_path, ARRAYS, "library.py")
    run = watch(tmp_path, "site-packages/runner.py", "program.py", env={"PYTHONPATH": "."})
    assert (run.status, run.report["unchecked"][0]["subject"]) == (2, "program.py")


def test_a_shell_script_that_replaces_pythonpath_is_unchecked(tmp_path):
    write(tmp_path, SOUND, "prepare.py")
    write(tmp_path, "import time; time.sleep(1)", "train.py")
    write(tmp_path, '"$1" prepare.py\nPYTHONPATH=. "$1" train.py\n', "run.sh")
    run = check("dtype-audit", "--", "sh", "run.sh", sys.executable, cwd=tmp_path)
    (unchecked,) = run.report["unchecked"]
    assert run.status == 2 and unchecked["subject"].endswith(" train.py")


def test_a_run_that_judged_nothing_is_not_clean(tmp_path):
    write(tmp_path, "print(len('no arrays') * 2)")
    run = watch(tmp_path, "program.py")
    assert run.status == 2 and "nothing was judged" in reasons(run)


def test_python_behind_a_shell_script_is_watched(tmp_path):
    program = write(tmp_path, ARRAYS)
    script = '"$0" -Wignore::ImportWarning -c "import program" -I'
    assert_marks(
        check("dtype-audit", "--", "sh", "-c", script, sys.executable, cwd=tmp_path), program
    )


@pytest.mark.slow
def test_one_baseline_serves_two_programs_that_share_a_file(tmp_path):
    write(
        tmp_path, ARRAYS.replace('Array("float32")', 'train = lambda: Array("float32")'), "model.py"
    )
    write(tmp_path, "import model; model.train()", "train.py")
    write(tmp_path, "import model" + SOUND, "evaluate.py")
    baseline = ["--baseline", "accepted.json"]
    assert watch(tmp_path, "train.py").status == 1
    for program in ("train.py", "evaluate.py"):
        watch(tmp_path, program, options=[*baseline, "--update-baseline"])
    assert watch(tmp_path, "train.py", "--epochs=2", options=baseline).status == 0


def test_installed_packages_are_watched_only_when_included(tmp_path):
    inner = write(tmp_path, ARRAYS, "site-packages/my_lib/inner.py")
    write(tmp_path, "import my_lib.inner" + SOUND)
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    assert watch(tmp_path, "program.py", env=env).status == 0
    assert_marks(watch(tmp_path, "program.py", env=env, options=["--include", "My-Lib"]), inner)
    run = watch(tmp_path, "program.py", env=env, options=["--include", "my"])
    assert (run.status, run.report["unchecked"][0]["subject"]) == (2, "--include my")


@pytest.mark.slow
def test_numpy_itself_can_be_included(tmp_path):
    program = write(tmp_path, MIX + 'np.ones((3000, 2), "float16").sum(0)  # drift\n')
    assert_marks(watch(tmp_path, "program.py", options=["--include", "numpy"]), program)


@pytest.mark.slow
def test_files_that_cannot_be_rewritten_still_run_and_are_listed(tmp_path):
    write(tmp_path, "x = 1\nprint(" + " + ".join(["x"] * 600) + ")", "long.py")
    write(tmp_path, "print(2 + len(''))", "hooked.py")
    write(
        tmp_path,
        """
        import long
        from importlib.machinery import SourceFileLoader
        class Loader(SourceFileLoader):
            def source_to_code(self, data, path):
                return compile(data.replace(b"2", b"3"), path, "exec")
        exec(Loader("hooked", "hooked.py").get_code("hooked"))
        """,
    )
    run = assert_same(tmp_path, "-B", "program.py")
    assert run.stderr == "600\n3\n"
    assert [entry["subject"] for entry in run.report["unchecked"]] == ["hooked.py", "long.py"]


def test_lost_records_are_admitted(tmp_path):
    write(
        tmp_path,
        "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))" + ARRAYS,
    )
    run = watch(tmp_path, "program.py")
    assert run.status == 2 and "could not be written down" in reasons(run)


@pytest.mark.parametrize(
    ("start", "encoding", "newline"),
    [("\ufeff", "utf-8", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n"), ("\f", "utf-8", "\r")],
)
def test_sources_as_people_save_them(tmp_path, start, encoding, newline):
    source = start + ARRAYS.replace('Array("float32")', 'é = Array("float32")')
    (tmp_path / "mon café").mkdir()
    (tmp_path / "mon café" / "Main.PY").write_bytes(source.replace("\n", newline).encode(encoding))
    (finding,) = watch(tmp_path, "mon café/Main.PY").findings()
    line = source.count("\n")
    assert finding["location"] == {"path": "mon café/Main.PY", "line": line, "column": 5}
    assert finding["snippet"] == 'é = Array("float32") + Array("float64")  # mix'


@pytest.mark.slow
def test_pytest_passes_and_fails_the_same_and_no_hooks_are_cached(tmp_path):
    library = write(tmp_path, MIX, "library.py")
    tests = write(
        tmp_path,
        """
        import numpy as np
        import library
        def test_passes():
            assert (np.ones(2, "float16") + np.ones(2)).sum() == 4  # mix
        def test_fails():
            x = np.ones((3000, 2), "float16")
            assert x.sum(axis=0)[0] * 1 == 3000  # drift
        """,
        "test_it.py",
    )
    argv = ["-m", "pytest", "-qq", "-p", "no:cacheprovider", "--tb=line"]
    env = {**CACHING, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ["--allow-unchecked"]
    cold = watch(tmp_path, *argv, env=env, options=options)
    cached = [path.read_bytes() for path in tmp_path.rglob("*.pyc")]
    assert cached and not any(b"opcheck__" in content for content in cached)
    expected = alone(tmp_path, *argv, env=env).stdout
    warm = watch(tmp_path, *argv, env=env, options=options)
    assert cold.stderr == warm.stderr == expected and ".F" in expected
    for run in (cold, warm):
        found = {(f["location"]["path"], f["location"]["line"]) for f in run.alarms()}
        assert found == {(library.name, 2), (tests.name, 4), (tests.name, 7)}


WAITING = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
for attempt in range({attempts}):
    try:
        print("ready", child.pid, flush=True)
        time.sleep(600)
    except KeyboardInterrupt:
        print("saving", flush=True)
child.kill()
sys.exit(5)
"""


def has_ended(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


@contextmanager
def waiting_program(folder, source, **keywords):
    write(folder, ARRAYS + source)
    argv = [sys.executable, "-m", "opcheck", "dtype-audit", "--format", "json"]
    with subprocess.Popen(
        [*argv, "--", sys.executable, "program.py"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **{"stdin": subprocess.DEVNULL, **keywords},
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def interrupted_report(process):
    report = json.loads(process.stdout.read())
    assert process.wait(60) == 130 and len(report["findings"]) == 1
    return report["unchecked"][0]["reason"]


def test_the_program_handles_its_own_interrupt(tmp_path):
    with waiting_program(tmp_path, WAITING.format(attempts=1)) as process:
        process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert "was interrupted and exited with status 5" in interrupted_report(process)
        assert process.stderr.read().count("saving") == 1


@contextmanager
def on_a_terminal(folder, source):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    try:
        with waiting_program(folder, source, stdin=terminal, preexec_fn=take_terminal) as process:
            yield process, keyboard
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.slow
def test_on_a_terminal_it_reads_the_keys_and_a_second_ctrl_c_ends_it(tmp_path):
    source = "print(open('/dev/tty').readline().strip(), flush=True)" + WAITING.format(attempts=9)
    # Out of the terminal's reach, so that only opcheck can end it.
    source = source.replace('"])', '"], start_new_session=True)')
    with on_a_terminal(tmp_path, source) as (process, keyboard):
        os.write(keyboard, b"typed\n")
        assert process.stderr.readline() == "typed\n"
        child = int(process.stderr.readline().split()[1])
        os.write(keyboard, b"\x03")
        assert process.stderr.readline() == "saving\n"
        assert process.stderr.readline().startswith("ready")
        # Two signals that are pending together arrive as one, so press until it ends.
        while process.poll() is None:
            os.write(keyboard, b"\x03")
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
        assert "was killed by SIGTERM" in interrupted_report(process)
        assert has_ended(child)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "ending"),
    [
        (os.kill, signal.SIGINT, "exited with status 1"),
        (os.killpg, signal.SIGINT, "exited with status 1"),
        (os.kill, signal.SIGTERM, "was killed by SIGTERM"),
    ],
)
def test_on_a_terminal_a_signal_from_kill_reaches_the_program_once(
    tmp_path, monkeypatch, send, number, ending
):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its threads would not block the signal.
    counting = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(2 if signal.sigtimedwait([signal.SIGINT], 0.5) else 1)
"""
    with on_a_terminal(tmp_path, counting) as (process, _):
        assert process.stderr.readline() == "ready\n"
        send(process.pid, number)
        assert ending in interrupted_report(process)


@pytest.mark.slow
def test_the_time_limit_ends_the_program_and_its_children(tmp_path):
    write(
        tmp_path,
        ARRAYS + "import signal; signal.signal(15, signal.SIG_IGN)" + WAITING.format(attempts=1),
    )
    run = watch(tmp_path, "program.py", options=["--timeout", "4"])
    assert (run.status, len(run.alarms())) == (2, 1)
    assert "reached the time limit of 4 s and was killed by SIGKILL" in reasons(run)
    assert has_ended(int(run.stderr.split()[1]))


def test_an_update_drops_only_the_entries_of_the_same_command_line(tmp_path):
    def update(folder, *argv):
        options = ("--baseline", tmp_path / "b.json", "--update-baseline")
        return watch(tmp_path / folder, *argv, options=options).stderr

    source = """
        import sys, numpy as np
        if sys.argv[1] == "--train":
            np.ones((5000, 2), np.float16).sum(axis=0)
        np.ones(2) + 1
    """
    write(tmp_path, source, "ops.py")
    for name in ("a/run.py", "b/run.py"):
        write(tmp_path, "import sys\nsys.path.append(sys.path[0] + '/..')\nimport ops", name)
    assert "1 added" in update(".", "a/run.py", "--train")
    assert "0 dropped" in update(".", "a/run.py", "--eval")
    write(tmp_path, SOUND, "ops.py")
    assert "0 dropped" in update(".", "b/run.py", "--train")
    assert "1 dropped" in update("a", "run.py", "--train")


def test_reformatting_keeps_a_subject(tmp_path):
    start = "import numpy as np\nx = np.ones((5000, 2), 'f2')\n"
    write(tmp_path, start + "x.sum(axis = 0)\n(x\n .sum(\n  axis=0,  # rows\n))\n")
    first, second = (finding["subject"] for finding in watch(tmp_path, "program.py").findings())
    assert first == second
    assert first.startswith("program.py: x.sum(axis=0) (")
