"""faulty.py, with a wide accumulator, gains in the frames' dtype and an epsilon that fits."""

import numpy as np

frames = np.random.default_rng(0).uniform(0.2, 0.8, (20_000, 4)).astype(np.float16)
gains = np.linspace(0.9, 1.1, 4, dtype=np.float16)

background = (frames.sum(axis=0, dtype=np.float32) / len(frames)).astype(np.float16)
levelled = (frames - background) * gains
ratio = frames / (background + 1e-4)

print(background, levelled.dtype, ratio.dtype)
