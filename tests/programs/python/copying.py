"""Lines that copy as much: by itself, deep inside a library, and through NumPy's buffers."""

import copy

import numpy as np

grid = np.ones(1 << 21)
square = grid.reshape(1024, -1)
for _ in range(400):
    own = grid.copy()  # asks
    deep = copy.deepcopy([grid])  # library's
    sums = square[:, 1:] + square[:, :-1]  # buffered
