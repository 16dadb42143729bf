"""Whether bench-denormals repeats its verdict, with default options.

Every other run is beside a busy process, unless --alone is given.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import wave
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from opcheck import process

# A learning rate this high kills many ReLU units, and Adam's averages for them then decay.
TRAINING = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
inputs, labels = torch.randn(4096, 256), torch.randint(10, (4096,))
def step():
    batch = torch.randint(4096, (64,))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
    loss.backward()
    optimizer.step()
    return loss.item()
"""
CLEAN = "import numpy as np\nx = np.linspace(1, 2, 65536, dtype='f4')\nstep = lambda: np.exp(x) / x"

WORKLOADS = {
    "torch": ["--call", "training.py:step"],
    "sox": ["--", "sox", "impulse.wav", "-n", "lowpass", "100"],
    "clean": ["--call", "clean.py:step"],
}


def write_inputs(folder: Path) -> None:
    (folder / "training.py").write_text(TRAINING)
    (folder / "clean.py").write_text(CLEAN)
    with wave.open(str(folder / "impulse.wav"), "w") as sound:
        sound.setparams((1, 2, 48_000, 0, "NONE", ""))
        sound.writeframes(b"\0\x40" + bytes(2 * 48_000 * 60))


def judge(name: str, folder: Path, *, busy: bool) -> str:
    argv = [sys.executable, "-m", "opcheck", "bench-denormals", "--format", "json"]
    with process.spawn([sys.executable, "-c", "while True: pass"]) if busy else nullcontext():
        done = process.run([*argv, *WORKLOADS[name]], timeout=1200, cwd=folder)
    report = json.loads(done.stdout)
    alarms = sorted(f["rule"] for f in report["findings"] if f["severity"] != "note")
    verdict = " ".join([report["verdict"], *alarms])
    conditions = f"{'busy' if busy else 'alone'}, load {os.getloadavg()[0]:.1f}"
    print(f"  {conditions}, {done.seconds:.0f} s, {verdict}: {report['conclusion']}", flush=True)
    return verdict


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=2)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--alone", action="store_true", help="start no busy process")
    options = parser.parse_args()
    write_inputs(folder)
    for name in options.workloads:
        if name == "sox" and not shutil.which("sox"):
            print("sox is not installed")
            continue
        busy = (run % 2 == 1 and not options.alone for run in range(options.runs))
        verdicts = Counter(judge(name, folder, busy=is_busy) for is_busy in busy)
        for verdict, count in verdicts.most_common():
            print(f"{name}: {verdict} in {count} of {options.runs} runs", flush=True)


with tempfile.TemporaryDirectory() as name:
    main(Path(name))
