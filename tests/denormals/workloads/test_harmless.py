"""Under sampling, a program does exactly what it does without."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import ROOT, check
from opcheck.process import run

SCENES = [
    "plain",
    "own_handler",
    "old_style_handler",
    "small_alternate_stack",
    "own_traps",
    "old_flag",
    "own_faults",
    "dies",
    "blocked",
    "system_calls",
    "keeps_errno",
    "closes_everything",
    "wrong_unwind_table",
    "flags",
    "flag_races",
    "accumulates",
    "forks",
    "odd_threads",
]


def assert_unchanged(sampled, *argv, **options):
    alone = run([*map(str, argv)], timeout=120)
    done, trace = sampled(*argv, **options)
    assert alone.stdout
    assert (done.status, done.stdout, done.stderr) == (alone.status, alone.stdout, alone.stderr)
    assert trace.traps or not trace.can_trap
    return done, trace


@pytest.mark.parametrize("scene", SCENES)
def test_c_program(sampled, build, scene):
    done, _ = assert_unchanged(sampled, build("touchy.c"), scene)
    assert done.status == (-signal.SIGFPE if scene == "dies" else 0)


def test_signal_under_a_strict_standard(sampled, build):
    source = build("touchy.c").with_name("strict.c")
    source.write_text(
        "#include <signal.h>\n#include <stdio.h>\nvolatile float x = 1e-40f;\n"
        'int main(void) { signal(SIGFPE, SIG_DFL); return !printf("%a", x * 0.5f); }'
    )
    assert_unchanged(sampled, build(source, "-std=c99"))


def test_children_are_sampled_after_fork_and_after_exec(sampled, build, traps):
    _, trace = sampled(build("touchy.c"), "forks")
    assert len({process for process, _ in (trap.thread for trap in trace.traps)}) == 3


def test_a_thread_that_blocks_every_signal_is_still_sampled(sampled, build, traps):
    _, trace = sampled(build("touchy.c"), "blocked")
    assert len({trap.thread for trap in trace.traps}) == 2


PYTHON = """
import faulthandler, hashlib, signal, subprocess, sys, time
import numpy as np

faulthandler.enable()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGFPE])
subprocess.run(["true"], check=True)
least = np.full(50_000, 2.0**-126, np.float32)
noise = np.random.default_rng(0).uniform(-104, -80, 50_000).astype(np.float32)
raised, digests, until = set(), set(), time.thread_time() + 0.15
while time.thread_time() < until:
    digests.add(hashlib.md5(np.exp(noise) * np.float32(0.3)).hexdigest())
    with np.errstate(under="raise"):
        least * np.float32(0.5)
        try:
            least * np.float32(0.3)
            raised.add(False)
        except FloatingPointError:
            raised.add(True)
print(digests, raised, signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGFPE]))
"""


def test_faulthandler_and_seterr(sampled):
    done, _ = assert_unchanged(sampled, sys.executable, "-c", PYTHON)
    assert b"{True}" in done.stdout


def test_faulthandler_still_gets_a_real_fault(sampled):
    script = "import signal; print(5e-320 * len('ab')); signal.raise_signal(signal.SIGFPE)"
    done, _ = sampled(sys.executable, "-X", "faulthandler", "-c", script)
    assert done.status == -signal.SIGFPE
    assert b"Fatal Python error: Floating" in done.stderr


def test_an_existing_preload_stays(sampled, build, tmp_path, monkeypatch):
    source = tmp_path / "theirs.c"
    source.write_text('#include <stdio.h>\nint puts(const char *s) { return printf("<%s>", s); }')
    program = build("touchy.c")
    monkeypatch.setenv("LD_PRELOAD", str(build(source, "-shared", "-fPIC")))
    done, _ = assert_unchanged(sampled, program, "plain")
    assert done.stdout.endswith(b"<done>")


@pytest.mark.parametrize("folder", ["my tools", "a:b", "é$LIB"])
def test_any_install_path(sampled, build, library, tmp_path, folder):
    (tmp_path / folder).mkdir()
    copy = Path(shutil.copy(library, tmp_path / folder))
    _, trace = assert_unchanged(sampled, build("touchy.c"), "forks", library=copy)
    assert trace.processes >= 5


@pytest.mark.slow
@pytest.mark.needs("gcc")
@pytest.mark.parametrize("sanitizer", ["undefined", "address"])
def test_under_a_sanitizer(sampled, build, tmp_path, monkeypatch, sanitizer):
    cmake, flags = [sys.executable, "-m", "cmake"], f"-fsanitize={sanitizer}"
    env = {**os.environ, "CC": "gcc", "CFLAGS": f"-O1 -g {flags} -fno-sanitize-recover=all"}
    subprocess.run([*cmake, "-S", ROOT / "native", "-B", tmp_path], env=env, check=True)
    subprocess.run([*cmake, "--build", tmp_path, "--target", "opcheck_preload"], check=True)
    library, program = tmp_path / "preload" / "libopcheck_preload.so", build("touchy.c")
    if sanitizer == "address":
        # Unless its runtime intercepts siglongjmp, a frame that a handler leaves stays poisoned.
        runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True)
        monkeypatch.setenv("LD_PRELOAD", runtime.strip())
    # The scenes' own signals and leaks are no fault of the library's.
    monkeypatch.setenv("ASAN_OPTIONS", "handle_sigfpe=0:detect_leaks=0")
    for scene in SCENES:
        assert_unchanged(sampled, program, scene, library=library)
    assert_unchanged(sampled, sys.executable, "-c", PYTHON, library=library)


@pytest.mark.slow
def test_the_library_passes_build_check():
    run = check("build-check", "native/preload", "-I", "native/include", cwd=ROOT)
    assert (run.status, run.alarms()) == (0, [])


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    temporary, pids = tmp_path / "tmp", tmp_path / "pids"
    temporary.mkdir()
    script = f"sleep 600 & echo $$ $! > '{pids}.new'; mv '{pids}.new' '{pids}'; wait"
    with subprocess.Popen(
        [sys.executable, "-m", "opcheck", "bench-denormals", "--", "sh", "-c", script],
        env={**os.environ, "TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as command:
        while not pids.exists():
            assert command.poll() is None
            time.sleep(0.02)
        command.send_signal(signal.SIGINT)
        assert b"Traceback" not in command.communicate(timeout=60)[1]
    assert command.returncode == 130
    assert not list(temporary.iterdir())

    def is_alive(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.02)
