"""NumPy's own versions of these import `numpy.ma`, which is a twentieth of a short report."""

import numpy as np

from formats.table import Array


def distinct(values: Array) -> Array:
    """In ascending order."""
    found: Array = np.unique(values, return_counts=True)[0]
    return found


def is_among(values: Array, known: Array) -> Array:
    known = np.sort(known)
    found: Array = np.searchsorted(known, values) < np.searchsorted(known, values, "right")
    return found


def quantile(values: Array, fraction: float) -> float:
    """The value of the nearest rank."""
    rank = round(fraction * (len(values) - 1))
    return float(np.partition(values, rank)[rank])
