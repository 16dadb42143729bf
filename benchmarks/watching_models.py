"""distilgpt2 generates 100 tokens in bfloat16, under `opcheck dtype-audit --` and alone.

The program times `generate` itself, so that loading torch and the model does not dilute the cost.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import time, torch, transformers
name = "distilbert/distilgpt2"
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
prompt = transformers.AutoTokenizer.from_pretrained(name)("The ferry left", return_tensors="pt")
start = time.process_time()
model.generate(**prompt, min_new_tokens=100, max_new_tokens=100, pad_token_id=0)
print("seconds", time.process_time() - start, time.process_time())
"""
ROUNDS = 3


def cpu_seconds(command):
    """Of generating, and of the whole program."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=environment)
    return tuple(map(float, re.search(r"seconds (\S+) (\S+)", done.stdout + done.stderr).groups()))


if importlib.util.find_spec("transformers") is None:
    print("skipped, as transformers is not installed")
    sys.exit()
with tempfile.TemporaryDirectory() as folder:
    script = Path(folder, "program.py")
    script.write_text(PROGRAM)
    alone = [sys.executable, script]
    watched = [Path(sys.executable).with_name("opcheck"), "dtype-audit", "--", *alone]
    rounds = [(*cpu_seconds(watched), *cpu_seconds(alone)) for _ in range(ROUNDS)]
best = [min(column) for column in zip(*rounds, strict=True)]
for part, ours, peer in zip(("generating", "whole program"), best[:2], best[2:], strict=True):
    print(f"{part}: {ours:.2f} CPU s watched, {ours / peer:.2f}× alone ({peer:.2f} s)")
