"""The right answers, from OpenBLAS in f64. Where it is missing, NumPy stands in."""

import ctypes
from functools import cache

import numpy as np

ROW_MAJOR, AS_IT_IS = 101, 111


@cache
def openblas():
    try:
        return ctypes.CDLL("libopenblas.so.0")
    except OSError:
        print("note: there is no libopenblas.so.0, so NumPy is the reference")
        return None


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def matmul(a, b):
    """Of real matrices, whose leading dimensions broadcast."""
    if not openblas():
        return a @ b
    batches, (m, k), n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    c = np.zeros((*batches, m, n))
    if c.size == 0 or k == 0:
        return c
    for batch in np.ndindex(batches):
        x, y = (np.ascontiguousarray(np.broadcast_to(z, batches + z.shape[-2:])[batch], np.float64) for z in (a, b))
        terms = [ctypes.c_double(1), pointer(x), k, pointer(y), n, ctypes.c_double(0), pointer(c[batch]), n]
        openblas().cblas_dgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, m, n, k, *terms)
    return c


def solve(a, b):
    a, x = np.array(a, np.complex128, order="F"), np.array(b, np.complex128, order="F")
    if not openblas() or x.size == 0:
        return np.linalg.solve(a, x)
    n, sides = (ctypes.byref(ctypes.c_int(size)) for size in (len(a), x.size // len(a)))
    pivots, status = np.empty(len(a), np.int32), ctypes.c_int()
    openblas().zgesv_(n, sides, pointer(a), n, pointer(pivots), pointer(x), n, ctypes.byref(status))
    assert status.value == 0, "the matrix is singular"
    return x


def factorise(panel):
    """The LU factors of a tall real matrix, and the order of its rows in them. A tie goes to the first."""
    factors, order = panel.copy(), np.arange(len(panel))
    for j in range(panel.shape[1]):
        pivot = j + np.abs(factors[j:, j]).argmax()
        factors[[j, pivot]], order[[j, pivot]] = factors[[pivot, j]], order[[pivot, j]]
        factors[j + 1 :, j] /= factors[j, j]
        factors[j + 1 :, j + 1 :] -= np.outer(factors[j + 1 :, j], factors[j, j + 1 :])
    return factors, order
