"""Levels a stack of sensor frames. Try: opcheck dtype-audit -- python faulty.py"""

import numpy as np

frames = np.random.default_rng(0).uniform(0.2, 0.8, (20_000, 4)).astype(np.float16)
gains = np.linspace(0.9, 1.1, 4)

background = frames.sum(axis=0) / len(frames)
levelled = (frames - background) * gains
ratio = frames / (background + 1e-8)

print(background, levelled.dtype, ratio.dtype)
