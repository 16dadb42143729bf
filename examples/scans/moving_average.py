"""Saves the running mean of a layer in which one unit is dead, and so has decayed to a subnormal.

python moving_average.py stats.npz
opcheck scan-weights stats.npz --flush-to flushed.npz
opcheck scan-weights flushed.npz
"""

import sys

import numpy as np

activations = np.array([0.5, 0.0, 2.0], np.float32)
running_mean = np.ones(3, np.float32)
for _ in range(1000):
    running_mean = 0.9 * running_mean + 0.1 * activations
np.savez(sys.argv[1], running_mean=running_mean)
