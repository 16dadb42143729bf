"""`opcheck --help`, beside an interpreter that only imports click."""

import functools
import subprocess
import sys
from pathlib import Path

from _timing import best_seconds

COMMANDS = {
    "opcheck --help": [Path(sys.executable).with_name("opcheck"), "--help"],
    "import click": [sys.executable, "-c", "import click"],
}

runs = {name: functools.partial(subprocess.check_output, argv) for name, argv in COMMANDS.items()}
ours, peer = best_seconds(runs, rounds=30).values()
print(f"opcheck --help: {ours * 1e3:.0f} ms, {ours / peer:.2f}× import click ({peer * 1e3:.0f} ms)")
