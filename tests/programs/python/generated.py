"""Spends its time in an import, and in a method that dataclasses has generated."""

import dataclasses
import time


@dataclasses.dataclass
class Point:
    x: list


one, other, end = Point([0.0] * 9999), Point([0] * 9999), time.process_time() + 0.2
while time.process_time() < end:
    assert one == other  # compares
__import__("numpy")
