"""Python workloads. `workloads.py NAME FILE` writes the seconds that one took to the file."""

import difflib
import random
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg


def large_arrays():
    grid = np.random.default_rng(0).random((1500, 1500))
    for _ in range(1000):
        grid[1:-1] = 0.5 * (grid[:-2] + grid[2:])


def small_arrays():
    position, speed = np.ones((2, 2000))
    for _ in range(700_000):
        speed = speed - 0.001 * position
        position = position + 0.001 * speed


def sparse_solver():
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (500, 500))
    cg(sparse.kronsum(line, line).tocsr(), np.ones(500 * 500), maxiter=1400, rtol=0)


def pure_python():
    chance = random.Random(0)
    one, other = ("".join(chance.choices("abcdefgh", k=2400)) for _ in range(2))
    for _ in range(12):
        difflib.SequenceMatcher(None, one, other, autojunk=False).ratio()


start = time.perf_counter()
globals()[sys.argv[1]]()
Path(sys.argv[2]).write_text(str(time.perf_counter() - start))
