"""Blocks that are no NumPy arrays, from native code without the GIL: tensors.py LIBRARY"""

import ctypes
import sys
import threading

native = ctypes.CDLL(sys.argv[1])
native.tensor.restype = ctypes.c_void_p
native.update.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
BYTES, kept = 1 << 22, []


def load():
    kept.append(native.tensor(BYTES))  # kept.append()


def train():
    weights = native.tensor(BYTES)  # weights
    (loader := threading.Thread(target=load)).start()
    loader.join()
    for each in (weights, *kept):
        native.update(each, BYTES, 50_000_000)  # updates


train()
