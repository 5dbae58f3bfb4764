"""For each kernel of forms.krn: its arguments at some sizes, and its results as the program is written, in f64."""

import numpy as np

# Rows and keys. They give few rows and many, parts of blocks, and keys that are cut into pieces.
SIZES = {"small": [(37, 83), (5, 300)], "medium": [(150, 203), (5, 700), (203, 150)]}
SIZES["long"] = [(651, 1100)]
SIZES["large"] = SIZES["medium"] + SIZES["long"] + [(1030, 600), (40, 5000)]


def random(*shape, seed=0):
    """Numbers that every float type holds."""
    return np.random.default_rng([seed, *shape]).integers(-48, 49, shape) / 32


def dot(a, b):
    return a @ b.swapaxes(-1, -2)


def attend(s, v):
    top = s.max(-1, keepdims=True)
    w = np.exp(s - top)
    return dot(w, v.swapaxes(-1, -2)) / w.sum(-1, keepdims=True), top[..., 0] + np.log(w.sum(-1))


def operands(wild, q, k, v):
    """A wild call has an infinite value in the first block, a NaN in the last, and two rows of scores that are not finite."""
    q, k, v = random(*q, seed=1), random(*k, seed=2), random(*v, seed=3)
    if wild:
        v[..., 1, 0], v[..., -2, 1], q[..., 2, 3], q[..., 3, 0] = np.inf, np.nan, np.nan, np.inf
    return q, k, v


def plain(m, n, wild, D=32, **_):
    q, k, v = operands(wild, (2, 2, m, D), (2, 2, n, D), (2, 2, n, D))
    return dict(q=q, k=k, v=v), dict(o=attend(dot(q, k) / np.sqrt(D), v)[0])


def causal(m, n, wild, **_):
    d, c = (24, 40) if m % 2 else (19, 7)
    q, k, v = operands(wild, (2, m, d), (2, n, d), (2, n, c))
    i, j = np.indices((m, n))
    o, lse = attend(np.where(j <= i + n - m, dot(q, k) * 0.25, -np.inf), v)
    return dict(q=q.swapaxes(0, 1), k=k.swapaxes(0, 1), v=v.swapaxes(0, 1), scale=0.25), dict(o=o.swapaxes(0, 1), lse=lse)


def window(m, n, wild, D=16):
    q, k, v = operands(wild, (4, m, D), (2, n, D), (2, n, D))
    bias, (i, j) = random(4, 21), np.indices((m, n))
    s = np.where((j > i) | (i - j >= 21), -1e9, 3 * np.tanh(dot(q, k.repeat(2, 0)) / 12) + bias[:, (i - j) % 21])
    return dict(q=q, k=k.swapaxes(1, 2), v=v, bias=bias), dict(o=attend(s, v.repeat(2, 0))[0])


def paged(m, n, wild, D=32):
    most, rep = n // 8, 4 if m % 2 else 5
    length = np.array([8 * most, 3, 0, 4 * most + 1])
    q, k, v = random(4, 2 * rep, D), random(4 * most, 8, 2, D, seed=1), random(4 * most, 8, 2, D, seed=2)
    table = np.random.default_rng(0).permutation(4 * most).reshape(4, most)
    inside = np.arange(8 * most) < length[:, None]
    if wild:
        k[table[1, 0], 3:] = v[table[1, 0], 3:] = v[table[3, 0], 0, 0, 0] = np.nan
    keys, values = (x[table].reshape(4, -1, 2, D).repeat(rep, 2).swapaxes(1, 2) for x in (k, v))
    s = np.where(inside[:, None, None], dot(q[:, :, None], keys) * 0.25 * np.log(2), -np.inf)
    o = attend(s, np.where(inside[:, None, :, None], values, 0))[0][:, :, 0]
    return dict(q=q, k=k, v=v, table=np.where(inside[:, ::8], table, -1), length=length), dict(o=o)


def ranged(m, n, wild, D=16):
    q, k, v = operands(wild, (3, m, D), (3, n, D), (3, n, D))
    v[1] = random(n, D)
    length, (i, j) = np.array([n, 20, 0]), np.indices((m, n))
    is_key = j < length[:, None, None]
    live = (j >= i - 90) & (j <= i) & is_key
    s = np.where(live, dot(q, k) / 4, -np.inf)
    w = np.where(live, np.exp(s - s.max(2, keepdims=True)), 0)
    o = w @ np.where(np.isfinite(v), v, 0)
    for g, key, p in np.argwhere(~np.isfinite(v)):
        o[g, :, p] += np.where(live[g, :, key], w[g, :, key] * v[g, key, p], 0)
    o /= w.sum(2, keepdims=True)
    best = np.where(length[:, None] > 0, np.where(is_key, dot(q, k), -np.inf).argmax(2), -1)
    return dict(q=q, k=k, v=v, length=length), dict(o=o, best=best)


def shut(m, n, wild, **_):
    q, k, v = operands(wild, (m, 16), (n, 16), (n, 5))
    i, j = np.indices((m, n))
    mask = (random(m, n) > 0) & (i % 4 != 1)
    live = mask & (abs(i - j) < 50)
    w = np.where(live, np.exp(dot(q, k) - np.where(live, dot(q, k), -np.inf).max(1, keepdims=True)), 0)
    total = w.sum(1, keepdims=True)
    return dict(q=q, k=k, v=v, mask=mask), dict(o=dot(np.where(total > 0, w / total, 0), v.T))


def batches(m, n):
    """With long sides there are enough for each of Hopper's groups to take several jobs."""
    return 24 if min(m, n) > 256 else 2


def documents(m, n, wild, D=16, FILL=-np.inf, **_):
    h = batches(m, n)
    q, k, v = operands(wild, (2, h, m, D), (2, h, n, D), (2, h, n, D))
    v[:, ::2] = random(n, D)
    of_row, of_key = (np.arange(size) // [[70], [400]] for size in (m, n))
    of_row[0, m // 2 : m // 2 + 130] = -1
    bias, (i, j) = random(m), np.indices((m, n))
    live = (j <= i) & (of_row[:, None, :, None] == of_key[:, None, None])
    o = attend(np.where(live, dot(q, k) / 4 + bias[abs(i - j) % m], FILL), v)[0]
    return dict(q=q, k=k, v=v, of_row=of_row, of_key=of_key, bias=bias), dict(o=o)


def biased(m, n, wild):
    q, k, v = operands(wild, (3, 2, m, 64), (3, 2, n, 64), (3, 2, n, 64))
    bias = 2 * random(2, m, n)
    bias[:, 4, : n // 2] = bias[1, 0] = -np.inf if wild else -8
    return dict(q=q, k=k, v=v, bias=bias), dict(o=attend(dot(q, k) / 8 + bias, v)[0])


def tokens(m, n, wild, D=24):
    x, w, _ = operands(wild, (2, m, D), (n, D), (n, 2))
    return dict(x=x, w=w), dict(lse=attend(dot(x, w), w[:, :1])[1])


def quantised(m, n, wild):
    q, k, v = operands(False, (m, 32), (n, 32), (n, 80))
    shift = wild * np.resize([0, 4000, -4000, 2.0**40, -(2.0**126)], m)
    s = np.float32(dot(q, k * 32) / 64 + shift[:, None])
    return dict(q=q, k=k * 32, v=v * 32, shift=shift), dict(o=attend(np.float64(s), np.trunc(v * 4))[0])


def no_max(m, n, wild):
    q, k, v = operands(wild, (m, 24), (n, 24), (n, 24))
    # The first row's total has no reciprocal.
    q[0], k[:, 5] = 0, 1
    q[0, 5] = -8 * (89.5 + np.log(n))
    w = np.exp(dot(q, k) / 8)
    return dict(q=q, k=k, v=v, o=random(m, 24)), dict(o=random(m, 24) + dot(w / w.sum(1, keepdims=True), v.T))


def repeating(m, n, wild):
    q, k, v = operands(wild, (m, 32), (n, 32), (n, 32))
    return dict(q=q, k=k, v=v, scale=-0.25), dict(o=attend(dot(q, k) * -0.25, v)[0])


def no_softmax(m, n, wild):
    q, k, v = operands(wild, (m, 16), (n, 16), (n, 48))
    q, k, (i, j) = np.round(q), np.round(k), np.indices((m, n))
    return dict(q=q, k=k, v=v), dict(o=dot(np.where(i // 64 == j // 64, np.maximum(dot(q, k), 0), 0), v.T))


def entropy(m, n, wild):
    q, k, _ = operands(wild, (m, 20), (n, 20), (n, 2))
    k[n // 2 :] = k[: n - n // 2]
    s = dot(q, k) / 3
    below = s - attend(s, k)[1][:, None]
    return dict(q=q, k=k), dict(bits=-(np.exp(below) * below).sum(1), ties=(s == s.max(1, keepdims=True)).sum(1))


def nearest(m, n, wild):
    x, centre, _ = operands(wild, (m, 9), (n, 9), (n, 2))
    centre[n // 2 :] = centre[: n - n // 2]
    return dict(x=x, centre=centre), dict(label=((centre * centre).sum(1) / 2 - dot(x, centre)).argmin(1))


def cross_entropy(m, n, wild, D=40):
    x, w, _ = operands(wild, (m, D), (n, D), (n, 2))
    label = np.arange(m) * 37 % (n + 1) - 1
    z = dot(x, w)
    return dict(x=x, w=w, label=label), dict(loss=np.where(label < 0, 0, attend(z, w)[1] - z[np.arange(m), label]).mean())


def gated(m, n, wild):
    x, gate, up, down = random(m, 32) / 2, random(n, 32, seed=1), random(n, 24), random(n, 32, seed=2)
    g = dot(x, gate)
    return dict(x=x, gate=gate, up=up, down=down), dict(y=g / (1 + np.exp(-g)) * dot(x[:, :24], up) @ down)


def joined(m, n, wild, D=24):
    x, gate, up = operands(wild, (m, D), (n, D), (n, D))
    g = dot(x / 8, gate)
    return dict(x=x / 8, gate=gate, up=up), dict(y=g / (1 + np.exp(-g)) * dot(x / 8, up))


def repeated(m, n, wild):
    x, k = random(m, 16), random(n, 16, seed=1)
    given = dict(x=x, k=k)
    for _ in range(3):
        s = dot(abs(x) + 1, abs(k) + 1)
        x = s @ k / s.sum(1, keepdims=True)
    return given, dict(x=x)


def by_hand(m, n, wild, **_):
    x, w, _ = operands(wild, (m, 200), (n, 200), (n, 2))
    x[np.isinf(x)] = 0
    return dict(x=x, w=w), dict(lse=attend(dot(x, w), w[:, :1])[1])


def gradient(m, n, wild):
    m = max(m, 16)
    q, k, v = operands(False, (m, 16), (n, 16), (n, 16))
    dy, (i, j) = random(m, 16, seed=4), np.indices((m, n))
    s = np.where(j <= i, dot(q, k), -np.inf)
    o, lse = attend(s, v)
    w, along = np.exp(s - lse[:, None]), (dy * o).sum(1)
    ds = w * (dot(dy, v) - along[:, None])
    return dict(q=q, k=k, v=v, lse=lse, dy=dy, along=along), dict(dq=ds @ k, dk=ds.T @ q, dv=w.T @ dy)


def twins(m, n, wild, D=16):
    b, m = batches(m, n), max(m, 16)
    q, k, v = operands(False, (b, m, D), (b, n, D), (b, n, D))
    dy, before, (i, j) = random(b, m, D, seed=4), random(b, n, D, seed=5), np.indices((m, n))
    s = np.where(j <= i, dot(q, k) / 8, -np.inf)
    o, lse = attend(s, v)
    w, along = np.exp(s - lse[..., None]), (dy * o).sum(2)
    if wild:
        dy[0, 1, 2] = q[1, 0, 3] = np.nan
        w[1, 0, 0] = np.nan
    ds = np.where(j <= i, w * (dot(dy, v) - along[..., None]), 0)
    given = dict(q=q, k=k, v=v, lse=lse, dy=dy, along=along, dk=before)
    return given, dict(dq=ds @ k, dk=before + ds.swapaxes(1, 2) @ q, dv=w.swapaxes(1, 2) @ dy)


# For each test: its form, its generics, how many sweeps it takes, and its error as a share of the largest result.
FORMS = {
    "plain": (plain, {}, 1, 2**-7),
    "plain.128": (plain, dict(D=128), 1, 2**-7),
    "plain.64.f16": (plain, dict(D=64, T="f16"), 1, 2**-10),
    "plain.256": (plain, dict(D=256), 1, 2**-7),
    "plain.f32": (plain, dict(D=72, T="f32"), 1, 2e-6),
    "causal": (causal, {}, 1, 2**-10),
    "window": (window, {}, 1, 2e-6),
    "window.128": (window, dict(D=128), 1, 2e-6),
    "paged": (paged, {}, 1, 2**-8),
    "paged.128": (paged, dict(D=128), 1, 2**-8),
    "ranged": (ranged, {}, 1, 2**-7),
    "shut": (shut, {}, 1, 2e-6),
    "shut.f64": (shut, dict(T="f64"), 1, 1e-14),
    "documents": (documents, {}, 1, 2**-10),
    "documents.fill": (documents, dict(T="bf16", D=128, FILL=-1e9), 1, 2**-8),
    "biased": (biased, {}, 1, 2**-7),
    "tokens": (tokens, {}, 1, 2e-6),
    "quantised": (quantised, {}, 1, 2**-7),
    "no_max": (no_max, {}, 1, 1e-4),
    "repeating": (repeating, {}, 1, 2e-6),
    "no_softmax": (no_softmax, {}, 1, 1e-6),
    "entropy": (entropy, {}, 2, 1e-5),
    "nearest": (nearest, {}, 1, 0),
    "cross_entropy": (cross_entropy, {}, 1, 2e-6),
    "gated": (gated, {}, 1, 2**-7),
    "joined": (joined, {}, 1, 2e-6),
    "repeated": (repeated, {}, 1, 2e-6),
    "by_hand": (by_hand, {}, 1, 2e-6),
    "gradient": (gradient, {}, 3, 1e-5),
    "twins": (twins, {}, 3, 2**-7),
    "twins.128": (twins, dict(D=128), 3, 2**-7),
}

# These are chains only if they have many scores.
LONG_PRODUCTS = {
    "long.cross_entropy": (cross_entropy, dict(D=264), 1, 2e-6),
    "long.tokens": (tokens, dict(D=264), 1, 2e-6),
    "long.joined": (joined, dict(D=264), 1, 2e-6),
}

# Calls that must fail: the form, an array, an element, its value, and words of the message.
FAILURES = {
    "page": (paged, "table", (0, 5), 1 << 20, "index 1048576 is out of range for dimension 0 of `"),
    "range": (ranged, "length", 1, 84, "index 83 is out of range for dimension 2 of `s`"),
    "score": (repeated, "k", (80, 3), np.nan, "a score must be positive"),
    "label": (cross_entropy, "label", 3, 1 << 32, "index 4294967296 is out of range for dimension 1 of `z`"),
}

# For each kernel of stored.krn.
NOTES = {
    "kept": "needs its scores in memory",
    "shifted": "reads its scores at other places",
    "looping": "a step has a loop or an effect",
    "picking": "a step picks from a local array at run time",
    "lengthy": "its steps are too long",
    "wide": "its sizes do not suit the library",
    "few_keys": "only if the sizes suit a chain, and its subscripts are in range",
    "printing": "prints, returns or calls foreign code in the midst of it",
    "interrupted": "must run in the midst of it",
    "overwriting": "overwrites an array that it reads",
    "repeating": "it would make its scores too many times",
    "mixed": "its products cannot be made together",
    "ordered": "has a kind of reduction that a sweep does not make",
    "idle": "a reduction does not depend on the product",
    "batched": "both factors of its product vary along the rows that it reduces",
    "own_values": "the values of its second product differ from row to row",
    "entangled": "a sum with a further index is not a product of weights and values",
    "widened": "its second product has other factors or another type",
    "guarded": "a check on its scores depends on a row's result",
    "sliced": "it reads through a view whose bounds it cannot see",
}
