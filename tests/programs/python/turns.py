"""Lines that take turns at native calls of 50 microseconds: turns.py LIBRARY SECONDS [CASE...]

A comment names the native function that each line leads to.
"""

import ctypes
import os
import sys
import threading
import time

released, held = ctypes.CDLL(sys.argv[1]), ctypes.PyDLL(sys.argv[1])
SECONDS = float(sys.argv[2])


def rounds_in_50_microseconds():
    start = time.thread_time()
    released.spin_left(5_000_000)
    return int(5_000_000 * 50e-6 / (time.thread_time() - start))


ROUNDS = rounds_in_50_microseconds()


def turns(length=1):
    end = time.thread_time() + length * SECONDS
    while time.thread_time() < end:
        yield


def lines():
    for _ in turns():
        released.spin_left(ROUNDS)  # spin_left
        held.spin_right(ROUNDS)  # spin_right


class Pair:
    def left(self):
        released.spin_left(ROUNDS)  # spin_left

    def right(self):
        released.spin_right(ROUNDS)  # spin_right


def methods():
    pair = Pair()
    for _ in turns():
        pair.left()  # spin_left
        pair.right()  # spin_right


def apply(function):
    function(ROUNDS)


def shared_helper():
    for _ in turns(3):  # both callers must be seen
        apply(released.spin_left)  # spin_left
        apply(released.spin_right)  # spin_right


def called_back():
    def key(_):
        held.spin_left(ROUNDS)  # spin_left

    for _ in turns():
        sorted([0], key=key)  # spin_left
        held.spin_right(ROUNDS)  # spin_right


def in_thread():
    thread = threading.Thread(target=lines)
    thread.start()
    thread.join()


def in_child():
    if not os.fork():
        lines()
        os._exit(0)
    os.wait()


def in_team():
    released.in_team(ROUNDS * 2000)  # spin_left


def square(number):
    return number * number % 7


def interpreted():
    for _ in turns(5):  # on full CPUs the recorder may look at the frames only ten times a second
        total = 0
        for number in range(2000):
            if number < 0:
                total -= number * number  # never
            total += square(number)


def asleep():
    time.sleep(SECONDS)  # sleeps


for case in sys.argv[3:]:
    print(case, flush=True)
    globals()[case]()
