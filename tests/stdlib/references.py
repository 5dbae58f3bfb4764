"""The right answers, from the C++ standard library and FFTW. Where one of those is missing, NumPy stands in."""

import ctypes
import os
from functools import cache
from itertools import accumulate

import numpy as np

CXX = f"{os.environ.get('KRN_BUILD_DIR', 'build')}/lib/libkrn_cxx_references.so"
FFTW_ESTIMATE = 1 << 6


@cache
def library(name):
    try:
        return ctypes.CDLL(name)
    except OSError:
        print(f"note: there is no {name}, so NumPy is the reference")
        return None


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def from_cxx(name, x, stand_in, result_type=None):
    if not library(CXX):
        return stand_in(x)
    function = getattr(library(CXX), name)
    function.restype = ctypes.c_int64
    x, y = np.ascontiguousarray(x), np.empty(len(x), result_type or x.dtype)
    return y[: function(pointer(x), ctypes.c_int64(len(x)), pointer(y))]


def stable_order(x):
    with np.errstate(invalid="ignore"):
        return from_cxx("stable_order", x.astype(np.longdouble), lambda _: np.argsort(x, kind="stable"), np.int64)


def stable_sort(x):
    return x[stable_order(x)]


def sums(x):
    """Integers wrap, and floats are added in f64."""
    if x.dtype.kind == "f":
        return from_cxx("float_sums", x.astype(np.float64), np.cumsum)
    return from_cxx("integer_sums", x.astype(np.uint64), np.cumsum).astype(x.dtype)


def sums_before(x):
    return from_cxx("integer_sums_before", x.astype(np.uint64), lambda x: np.cumsum(x) - x).astype(x.dtype)


def compositions(lines):
    def then(f, g):
        return f[0] * g[0] % 2**32, (f[1] * g[0] + g[1]) % 2**32

    return from_cxx("compositions", lines, lambda x: np.array(list(accumulate(x.tolist(), then)), x.dtype))


def positives(x):
    return from_cxx("positives", x.astype(np.float32), lambda x: x[x > 0])


def fft(x, inverse=False):
    """Along the last dimension, in f64."""
    fftw, x = library("libfftw3.so.3"), np.ascontiguousarray(x, np.complex128)
    if not fftw:
        return np.fft.ifft(x) if inverse else np.fft.fft(x)
    n, y = x.shape[-1], np.empty_like(x)
    fftw.fftw_plan_many_dft.restype = ctypes.c_void_p
    rows = [argument for array in (x, y) for argument in (pointer(array), None, 1, n)]
    sign = 1 if inverse else -1
    plan = fftw.fftw_plan_many_dft(1, ctypes.byref(ctypes.c_int(n)), x.size // n, *rows, sign, FFTW_ESTIMATE)
    fftw.fftw_execute(ctypes.c_void_p(plan))
    fftw.fftw_destroy_plan(ctypes.c_void_p(plan))
    return y / n if inverse else y
