"""Lines of NumPy with one fault each. `numpy_twins.py NAME cured` applies its finding's cure."""

import sys

import numpy as np


def jacobi(is_cured):
    grid, mean = np.ones((2500, 2500)), np.empty((2498, 2498))
    for _ in range(30):
        if is_cured:
            np.add(grid[:-2, 1:-1], grid[2:, 1:-1], out=mean)
            mean += grid[1:-1, :-2]
            mean += grid[1:-1, 2:]
            np.multiply(mean, 0.25, out=grid[1:-1, 1:-1])
        else:
            grid[1:-1, 1:-1] = 0.25 * (
                grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            )


def columns(is_cured):
    table = np.ones((20000, 700), order="F" if is_cured else "C")
    for _ in range(10):
        for column in range(700):
            table[:, column].sum()


def lookups(is_cured):
    values = np.ones(30_000_000)
    indices = np.random.default_rng(1).integers(len(values), size=4_000_000)
    if is_cured:
        indices.sort()
    for _ in range(25):
        values.take(indices).sum()


def leapfrog(is_cured):
    dtype = np.float32 if is_cured else np.float64
    position, velocity = np.ones(12_000_000, dtype), np.ones(12_000_000, dtype)
    for _ in range(60):
        position += velocity
        velocity -= position


def casts(is_cured):
    readings = np.ones(8_000_000)
    for _ in range(60):
        values = readings.astype(np.float64, copy=not is_cured)
        values.max()


if __name__ == "__main__":
    globals()[sys.argv[1]](is_cured=sys.argv[2:] == ["cured"])
