"""Programs under `opcheck dtype-audit --`, beside the same programs alone.

Whole commands are timed, so opcheck's own start and its report count against it.
"""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _timing import best_seconds

TORCH = """
import torch
torch.manual_seed(0)
x, y = torch.randn(128, 32), torch.randn(128, 1)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
total = 0.0
for step in range(2000):
    error = model((x - x.mean(dim=0)) / (x.std(dim=0) + 1e-5)) - y
    loss = (error * error).mean() + 1e-4 * model[0].weight.norm()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
"""
NUMPY = """
import numpy as np
random = np.random.default_rng(0)
data = random.normal(size=(20_000, 32)).astype(np.float32)
mixing = random.normal(size=(32, 32)).astype(np.float32)
total = np.zeros(32, np.float32)
for step in range({steps}):
    scaled = (data - data.mean(axis=0)) / (data.std(axis=0) + 1e-6)
    features = np.maximum(scaled @ mixing, 0)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-6
    total += features.sum(axis=0) / len(features)
    energy = np.mean(features * features)
"""
SCALARS = """
def integrate(steps):
    total, width = 0.0, 1 / steps
    for i in range(steps):
        x = (i + 0.5) * width
        total += 4 / (1 + x * x)
    return total * width
integrate(10_000_000)
"""
TINY_ARRAYS = """
import numpy as np
def fall(steps):
    position, velocity, pull = np.zeros(3), np.ones(3), np.array([0, 0, -9.8])
    for _ in range(steps):
        velocity += pull * 1e-3
        position = position + velocity * 1e-3
        energy = (velocity * velocity).sum()
fall(100_000)
"""
PROGRAMS = {
    "torch training loop": TORCH,
    "numpy pipeline, 20,000 × 32": NUMPY.format(steps=600),
    "the same, a third as long": NUMPY.format(steps=200),
    "scalar loop": SCALARS,
    "numpy on 3 elements": TINY_ARRAYS,
    "empty program": "",
}

# One thread: a pool's spinning would hide the cost. Bytecode is cached, as in an install.
environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
run = functools.partial(subprocess.run, check=True, capture_output=True, env=environment)
with tempfile.TemporaryDirectory() as folder:
    script = Path(folder, "program.py")
    alone = [sys.executable, script]
    # A program with no arrays leaves nothing to judge, which would exit 2.
    audit = [Path(sys.executable).with_name("opcheck"), "dtype-audit", "--allow-unchecked"]
    watched = [*audit, "--", *alone]
    for name, source in PROGRAMS.items():
        if source is TORCH and importlib.util.find_spec("torch") is None:
            print(f"{name}: skipped, as torch is not installed")
            continue
        script.write_text(source)
        contenders = {"watched": lambda: run(watched), "alone": lambda: run(alone)}
        ours, peer = best_seconds(contenders, rounds=5).values()
        print(f"{name}: {ours:.2f} s watched, {ours / peer:.2f}× alone ({peer:.2f} s)")
