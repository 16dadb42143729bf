"""count_subnormals on 256 MiB, beside chunked numpy on the bits and a plain read in C."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from _timing import best_seconds
from numpy.typing import NDArray

from opcheck import count_subnormals

BYTES = 256 << 20
CHUNK_BYTES = 256 << 10
PLAIN_READ = """
unsigned long read_all(const unsigned long *words, unsigned long bytes) {
  unsigned long all = 0;
  for (unsigned long i = 0; i < bytes / sizeof all; i++) all |= words[i];
  return all;
}
"""


def build_reader(folder: Path) -> ctypes.CDLL:
    command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", folder / "r.so"]
    subprocess.run(command, input=PLAIN_READ, text=True, check=True)
    return ctypes.CDLL(str(folder / "r.so"))


def by_numpy(x: NDArray[np.generic]) -> int:
    words = x.view(f"u{x.itemsize}")
    magnitude = words.dtype.type(np.iinfo(words.dtype).max >> 1)
    largest = words.dtype.type((1 << ml_dtypes.finfo(x.dtype).nmant) - 1)
    chunks = words.reshape(-1, CHUNK_BYTES // x.itemsize)
    scratch, hits, count = np.empty_like(chunks[0]), np.empty(chunks.shape[1], bool), 0
    for chunk in chunks:
        np.bitwise_and(chunk, magnitude, out=scratch)
        scratch -= 1
        count += np.count_nonzero(np.less(scratch, largest, out=hits))
    return count


def compare(x: NDArray[np.generic], reader: ctypes.CDLL) -> None:
    assert count_subnormals(x) == by_numpy(x)
    contenders = {
        "ours": lambda: count_subnormals(x),
        "numpy": lambda: by_numpy(x),
        "read": lambda: reader.read_all(ctypes.c_void_p(x.ctypes.data), ctypes.c_ulong(BYTES)),
    }
    ours, numpy, read = (BYTES / s / 1e9 for s in best_seconds(contenders, rounds=15).values())
    print(
        f"{x.dtype.name:9}{ours:5.1f} GB/s: {ours / numpy:.1f}× chunked numpy ({numpy:.1f}), "
        f"{ours / read:.0%} of a plain read ({read:.1f})"
    )


data = np.random.default_rng(0).integers(0, 256, BYTES, np.uint8)
with tempfile.TemporaryDirectory() as folder:
    reader = build_reader(Path(folder))
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        compare(data.view(dtype), reader)
