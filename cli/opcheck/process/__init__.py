"""Starts, limits and reaps child processes. Nothing else in opcheck imports subprocess."""

from opcheck.process.children import DEVNULL, PIPE, Finished, describe_exit, run, spawn, stop_all
from opcheck.process.workers import GUEST, Worker, WorkerLostError, find_interpreter

__all__ = [
    "DEVNULL",
    "GUEST",
    "PIPE",
    "Finished",
    "Worker",
    "WorkerLostError",
    "describe_exit",
    "find_interpreter",
    "run",
    "spawn",
    "stop_all",
]
