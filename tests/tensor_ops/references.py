"""Plain f64 references for the operations that NumPy lacks. They are written to be obvious, and are slow."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def fast_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def bce(a, b):
    return -b * np.log(sigmoid(a)) - (1 - b) * np.log(1 - sigmoid(a))


def huber(a, b, delta):
    return np.where(abs(a - b) < delta, (a - b) ** 2 / 2, delta * abs(a - b) - delta**2 / 2)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalise(x, axis, epsilon):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def gather(x, index):
    return np.stack([x[i][at] for i, at in enumerate(index)])


def taps(x, size, rows, columns, outside=0):
    """[..., output row, output column, tap row, tap column]. A window is (stride, padding, dilation)."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(rows[1],) * 2, (columns[1],) * 2], constant_values=outside)
    reach = [(n - 1) * window[2] + 1 for n, window in zip(size, (rows, columns))]
    windows = sliding_window_view(sliding_window_view(padded, reach[0], -2), reach[1], -2)
    return windows[..., :: rows[0], :: columns[0], :: rows[2], :: columns[2]]


def conv2d(x, f, rows, columns):
    groups = x.shape[1] // f.shape[1]
    pairs = zip(np.split(taps(x, f.shape[2:], rows, columns), groups, 1), np.split(f, groups))
    return np.concatenate([np.einsum("bcpquv,ocuv->bopq", part, filters) for part, filters in pairs], 1)


def conv1d(x, f, window):
    return conv2d(x[:, :, None], f[:, :, None], (1, 0, 1), window)[:, :, 0]


def conv_transpose2d(x, f, rows, columns, groups):
    """Each input element adds a scaled copy of its filters to the output."""
    (n, inputs, h, w), (_, c, r, s) = x.shape, f.shape
    tall, wide = (r - 1) * rows[2] + 1, (s - 1) * columns[2] + 1
    y = np.zeros((n, groups * c, (h - 1) * rows[0] + tall, (w - 1) * columns[0] + wide))
    for b, e, i, j in np.ndindex(x.shape):
        first, top, left = e // (inputs // groups) * c, i * rows[0], j * columns[0]
        y[b, first : first + c, top : top + tall : rows[2], left : left + wide : columns[2]] += x[b, e, i, j] * f[e]
    return y[:, :, rows[1] : y.shape[2] - rows[1], columns[1] : y.shape[3] - columns[1]]


def pool(x, combine, size, window, outside):
    return combine(taps(x, (size, size), window, window, outside), (-2, -1))


def upscale_nearest(x, shape):
    rows, columns = (np.arange(new) * old // new for new, old in zip(shape, x.shape[-2:]))
    return x[..., rows[:, None], columns]


def upscale_bilinear(x, shape):
    def stretch(line, size):
        return np.interp(np.linspace(0, len(line) - 1, size), np.arange(len(line)), line)

    return np.apply_along_axis(stretch, -1, np.apply_along_axis(stretch, -2, x, shape[0]), shape[1])


def sgd(grad, w, velocity, rate, momentum, nesterov, l2, decoupled):
    g = grad + l2 * w
    velocity = momentum * velocity + g
    change = g + momentum * velocity if nesterov else velocity
    return {"w": w * (1 - rate * decoupled) - rate * change, "velocity": velocity}


def rmsprop(grad, w, square, mean, velocity, rate, alpha, epsilon, momentum, centred, l2, decoupled):
    g = grad + l2 * w
    square = alpha * square + (1 - alpha) * g**2
    if centred:
        mean = alpha * mean + (1 - alpha) * g
    velocity = momentum * velocity + g / np.sqrt((square - mean**2 if centred else square) + epsilon)
    return {"w": w * (1 - rate * decoupled) - rate * velocity, "square": square, "mean": mean, "velocity": velocity}


def adam(grad, w, m, v, t, rate, beta1, beta2, epsilon, l2, decoupled):
    g = grad + l2 * w
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
    change = (m / (1 - beta1**t)) / (np.sqrt(v / (1 - beta2**t)) + epsilon)
    return {"w": w * (1 - rate * decoupled) - rate * change, "m": m, "v": v}
