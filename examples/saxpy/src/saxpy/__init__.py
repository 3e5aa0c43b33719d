"""`a * x + y` on an NVIDIA card."""

import ctypes
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libsaxpy.so")))


def saxpy(a, x, y):
    if len(x) != len(y):
        raise ValueError("x and y differ in length")
    vector = ctypes.c_float * len(x)
    result = vector(*y)
    if x and (error := _library.saxpy(len(x), ctypes.c_float(a), vector(*x), result)):
        raise RuntimeError(f"CUDA error {error}")
    return list(result)
