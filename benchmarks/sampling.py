"""What bench-denormals' sampler costs, and how true its shares are."""

import os
import random
import resource
import sys
import tempfile
from pathlib import Path

from opcheck import process, progress
from opcheck.denormals.ratios import paired_ratio
from opcheck.denormals.workloads.pacing import TimeLimit
from opcheck.denormals.workloads.preload import Preload, find_library
from opcheck.denormals.workloads.programs import ProgramWorkload
from opcheck.denormals.workloads.sampling import sample

# Alternates between two loops, and adds the time that each took to a file.
DUTY = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
volatile float subnormal = 1e-40f, normal = 1, sink;
__attribute__((noinline)) void exposed(long n) { while (n--) sink = subnormal * 0.75f; }
__attribute__((noinline)) void steady(long n) { while (n--) sink = normal * 0.75f; }
double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}
int main(int argc, char **argv) {
  long first = atol(argv[1]), second = atol(argv[2]);
  double start = now(), in_first = 0;
  for (long i = atol(argv[3]); i > 0; i--) {
    in_first -= now();
    exposed(first);
    in_first += now();
    steady(second);
  }
  fprintf(fopen(argv[4], "a"), "%.9f %.9f\n", in_first, now() - start - in_first);
}
"""

# Aligned by hand: preloading shifts the heap, and alignment alone changes the speed.
NUMPY = """
import time, numpy as np
memory = np.full(20_000, 1e-20, np.float32)
x, y = memory[-memory.ctypes.data % 4096 // 4 :][:16384].reshape(2, -1)
start = time.thread_time()
for _ in range({calls}):
    np.multiply(x, x, y)
print(time.thread_time() - start)
"""


def own_seconds(argv: list[str], env: dict[str, str] | None = None) -> float:
    return float(process.run(argv, timeout=120, env=env).stdout)


def cpu_seconds(argv: list[str], env: dict[str, str] | None = None) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process.run(argv, timeout=120, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def overhead(title: str, argv: list[str], clock=cpu_seconds) -> None:
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(21):
        for sampled in random.sample([True, False], 2):
            with Preload(find_library(), trapping=True) as preload:
                seconds[sampled].append(clock(argv, preload.environment if sampled else None))
    ratio = paired_ratio(seconds[True], seconds[False])
    print(f"  {title:44}{ratio.median:6.3f}×  ({ratio.low:.3f} to {ratio.high:.3f})")


def loop_seconds(log: Path) -> tuple[float, float]:
    """Of all the runs since the last call."""
    seconds = list(map(float, log.read_text().split()))
    log.unlink()
    return sum(seconds[::2]), sum(seconds[1::2])


def share(duty: str, log: Path, period: float, step_seconds: list[float]) -> None:
    first, second = int(0.1 * period / step_seconds[0]), int(0.9 * period / step_seconds[1])
    argv = (duty, str(first), str(second), str(int(0.5 / period)), str(log))
    workload = ProgramWorkload(argv, find_library(), 120)
    (site,) = sample(workload, TimeLimit(60, 60), 0, progress.silent).exposure.sites
    exposed, steady = loop_seconds(log)
    print(
        f"  every {period * 1e6:6.0f} µs: {site.share.value:5.1%}, where its own clock gives "
        f"{exposed / (exposed + steady):5.1%} ({site.share.ticks} samples)"
    )


def main(folder: Path) -> None:
    (folder / "duty.c").write_text(DUTY)
    duty, log = str(folder / "duty"), folder / "seconds"
    assert process.run(["cc", "-O2", "-g", f"{duty}.c", "-o", duty], timeout=120).status == 0
    process.run([duty, "100000", "900000", "1000", log], timeout=120)
    step_seconds = [
        total / steps for total, steps in zip(loop_seconds(log), (1e8, 9e8), strict=True)
    ]

    print("CPU time when sampled ÷ alone, where every tick traps (99% interval)")
    overhead("a C loop", [duty, str(int(0.15 / step_seconds[0])), "0", "1", os.devnull])
    per_call = own_seconds([sys.executable, "-c", NUMPY.format(calls=2000)]) / 2000
    script = NUMPY.format(calls=int(0.15 / per_call))
    overhead(
        "numpy, stepping each trap and walking stacks", [sys.executable, "-c", script], own_seconds
    )

    print("Reported share of a site that takes about 10% of the time")
    for period in (50e-6, 730e-6, 23e-3):
        share(duty, log, period, step_seconds)


with tempfile.TemporaryDirectory() as name:
    main(Path(name))
