"""Products whose factors are computed as they are loaded, against NumPy in f64.

Each form gives some problems: arrays for the kernel of its name, whose result is `y`, and that result. Elements are
small whole numbers, so any order of summing gives the same bits. `scale` is 1, or 3 to fill a GPU's large blocks.
"""

import re
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def whole(*shape, low=-3, high=4):
    return np.random.default_rng(shape).integers(low, high, shape).astype(float)


def spoiled(x):
    """An infinity at each end, so that padding or a repeated element that leaked in would show, and a NaN."""
    x.flat[[0, -1, x.size // 2]] = np.inf, -np.inf, np.nan
    return x


def stored(x, element):
    """NumPy has no bf16 and no 8-bit floats, so those go as raw bytes."""
    if element == "bf16":
        return np.uint16(np.float32(x).view(np.uint32) >> 16).view("V2")
    if element == "f8e5m2":
        return np.uint8(np.float16(x).view(np.uint16) >> 8).view("V1")
    if element == "f8e4m3":
        bits = np.float16(x / 256).view(np.uint16)
        return np.uint8(np.where(np.isnan(x), 0x7F, bits >> 8 & 0x80 | bits >> 7 & 0x7F)).view("V1")
    return x.astype(f"{element[0]}{int(element[1:]) // 8}")


def typed(kernel, generics, arrays):
    """The arrays in the types of the kernel's parameters."""
    heading = re.search(rf"kernel {kernel}\b[^{{]*", Path(__file__).with_suffix(".krn").read_text())[0]
    types = dict(re.findall(r"(\w+): (?:mut |out )?(\w+)", heading))
    return {name: stored(x, ({"A": "f32"} | generics).get(types[name], types[name])) for name, x in arrays.items()}


def einsum(*operands):
    with np.errstate(invalid="ignore"):
        return np.einsum(*operands)


def channels_last(scale):
    sizes = [(2, 5 * scale, 7, 16, 24 * scale), (1, 9, 5 * scale, 5, 17), (1, 11 * scale, 12, 8, 20 * scale)]
    for n, h, w, c, outputs in sizes:
        x, f, bias = spoiled(whole(n, h, w, c)), whole(outputs, 3, 3, c), whole(outputs)
        windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        yield {"x": x, "f": f, "bias": bias}, einsum("bijeuv,ouve->bijo", windows, f) + bias


def channels_first(scale):
    for n, c, outputs, oh, ow in [(2, 8, 17 * scale, 3 * scale, 11), (1, 3, 40 * scale, 9 * scale, 5)]:
        x, f, y = spoiled(whole(n, c, 2 * oh, 2 * ow - 1)), whole(outputs, c, 2, 3), whole(n, outputs, oh, ow)
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 1), (1, 1)]), (4, 3), (2, 3))[:, :, ::2, ::2, ::3]
        yield {"x": x, "f": f, "y": y}, y + einsum("beijuv,oeuv->boij", windows, f)


def volume(scale):
    x, f = whole(3, 5 * scale, 9, 8), spoiled(whole(2, 3, 3, 8, 40 * scale))
    yield {"x": x, "f": f}, einsum("zijetuv,tuveo->zijo", sliding_window_view(x, (2, 3, 3), (0, 1, 2)), f)


def for_input(scale):
    dy, f = whole(2, 2 * scale, 3, 8), whole(8, 3, 3, 24 * scale)
    dx = np.zeros((2, 4 * scale + 2, 7, 24 * scale))
    for u, v in np.ndindex(3, 3):
        dx[:, u : u + 4 * scale : 2, v : v + 6 : 2] += dy @ f[:, u, v]
    yield {"dy": dy, "f": f, "dx": 0 * dx}, dx


def for_weights(scale):
    for n, c, outputs in [(20 * scale, 8 * scale, 16 * scale**2), (1, 3, 19)]:
        dy, x = whole(n, 6, 5, outputs), spoiled(whole(n, 13, 11, c))
        yield {"dy": dy, "x": x}, einsum("bijo,bijeuv->ouve", dy, sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2])


def for_weights_first(scale):
    for n, c, outputs, oh, ow in [(3 * scale, 8 * scale, 24 * scale, 5, 8), (2, 16, 17 * scale, 7 * scale, 7)]:
        dy, x = whole(n, outputs, oh, ow), spoiled(whole(n, c, oh + 2, ow + 2))
        yield {"dy": dy, "x": x}, einsum("boij,beijuv->oeuv", dy, sliding_window_view(x, (3, 3), (2, 3)))


def gated(scale):
    for s, m, k, n in [(2, 21 * scale**3, 264, 40 * scale**3), (1, 45 * scale**3, 328, 35 * scale**3), (3, 7, 301, 19)]:
        x, (gate, up), rest = whole(s, m, k), whole(2, n, k), spoiled(whole(s, m, n))
        yield {"x": x, "gate": gate, "up": up, "rest": rest}, np.maximum(x @ gate.T, 0) * (x @ up.T) + rest


def kept(scale):
    for m, k, n in [(50 * scale, 264, 48 * scale), (37 * scale, 1100, 19 * scale)]:
        x, w = whole(m, k), whole(n, k)
        before = x @ w.T
        yield {"x": x, "w": w}, before[::-1] - (np.maximum(before / 2, 0) + before)[:, ::-1]


def kept_pair(scale):
    for m, k, n in [(45 * scale**3, 264, 40 * scale**3), (37, 100, 19)]:
        x, w = whole(m, k), whole(2, n, k)
        gate, up = x @ w[0].T, x @ w[1].T / 2
        yield {"x": x, "w": w}, gate[::-1] + up[:, ::-1] - (np.maximum(gate, 0) * up)[::-1, ::-1]


def added(scale):
    for s, m, k, other, n in [(2, 21 * scale**3, 264, 72, 40 * scale**3), (1, 77 * scale**3, 8, 328, 48 * scale**3), (3, 7, 301, 5, 19)]:
        x, w, h, u, rest = whole(s, m, k), whole(n, k), whole(s, m, other), whole(s, n, other), spoiled(whole(s, m, n))
        yield {"x": x, "w": w, "h": h, "u": u, "rest": rest}, np.maximum(x @ w.T + h @ u.swapaxes(1, 2), 0) + rest


def three_added(scale):
    for m, k, n in [(72 * scale**3, 200, 24 * scale**3), (37, 100, 19)]:
        x, w = whole(3, k, m), whole(3, k, n)
        yield {"x": x, "w": w}, x[0].T @ w[0] + x[1, :-9].T @ w[1, :-9] + x[2].T @ w[2]


def experts(scale):
    for m, k, n in [(21 * scale, 72, 43 * scale), (9, 35, 20)]:
        x, w, pick = spoiled(whole(3, m, k)), whole(4, n, k), np.array([3, 0, 3], np.int32)
        yield {"x": x, "w": w, "pick": pick}, einsum("gip,gjp->gij", x, w[pick])


def masked(scale):
    x, keep, w = whole(40 * scale, 80), whole(40 * scale, low=0), whole(36 * scale, 80)
    x[keep == 0] = np.nan
    yield {"x": x, "keep": keep, "w": w}, np.nan_to_num(x) @ w[:, :40].repeat(2, 1).T


def few_rows(scale):
    return [(5, 272 * scale**2, 70), (19, 301, 33), (40 * scale, 96, 50 * scale)]


def byte_weights(scale):
    for m, k, n in few_rows(scale):
        x, w, each = spoiled(whole(m, k)), whole(n, k, low=-128, high=128), whole(n, low=1)
        yield {"x": x, "w": np.int8(w), "scale": each}, einsum("ip,jp->ij", x, w) * each


def nibbles(scale):
    for m, k, n in few_rows(scale):
        x, w, each = whole(m, k), np.uint8(whole(n, (k + 1) // 2, low=0, high=256)), whole(n, (k + 31) // 32) / 4
        weights = (np.stack([w & 15, w >> 4], 2).reshape(n, -1)[:, :k] - 8.0) * each.repeat(32, 1)[:, :k]
        yield {"x": x, "w": w, "scale": each}, x @ weights.T


def codebook(scale):
    x, w = whole(18 * scale, 48), np.uint8(whole(21, 48, low=0))
    yield {"x": x, "w": w}, x @ np.array([-1.5, -0.25, 0.5, 2])[w].T


def given(scale):
    u, w, y = whole(37 * scale), whole(50, 24 * scale), whole(1, 37 * scale, 24 * scale)
    yield {"u": u, "w": w, "y": y}, u[np.add(*np.indices((len(u), 50))) % len(u)] @ w - y


def integers(scale):
    for m, k, n in [(45 * scale, 592, 48 * scale), (7, 321, 19), (70, 33, 67)]:
        a, b = whole(m, k, low=-128, high=128), whole(n, k, low=-128, high=128)
        a[0] = b[0] = -128
        yield np.int8(a), np.int8(b), a @ b.T


def bytes(scale):
    return [({"a": a, "b": b}, y) for a, b, y in integers(scale)]


def byte_tiles(_):
    a, b = whole(32, 64, low=-128, high=128), whole(16, 64, low=-128, high=128)
    yield {"a": a, "b": b}, a @ b.T


def gathered_bytes(scale):
    a, b, y = next(integers(scale))
    for pick, n in [(np.arange(len(a))[::-1], len(b)), (np.arange(33) % 5, 17)]:
        yield {"a": a, "b": b[:n], "pick": pick}, y[pick, :n]


def matmul(scale):
    return [({"a": a, "b": b.T.copy()}, y) for a, b, y in integers(scale)]


def eight_bits(scale):
    for m, k, n in [(30 * scale, 272, 28 * scale), (5, 301, 23)]:
        a, b = whole(m, k) / 2, whole(n, k)
        a[1, 2], b[0] = np.nan, 2.0**-9
        yield {"a": a, "b": b}, einsum("ip,jp->ij", a, b)


def conjugate(scale):
    for m, k, n in [(30 * scale**2, 40, 32 * scale**2), (2, 5, 3)]:
        a, b, y = (whole(*shape, 2).view(complex)[..., 0] for shape in [(m, k), (n, k), (m, n)])
        yield {"a": a, "b": b, "y": y}, y + a @ b.conj().T


def half_real(scale):
    a, b = whole(19 * scale, 30, 2).view(complex)[..., 0], whole(30, 21 * scale)
    yield {"a": a, "b": b}, a @ b


FLOATS = ["bf16", "f16", "f32"]
# The values of each form's generics.
FORMS = {
    channels_last: [{"T": each} for each in FLOATS] + [{"T": "f64", "A": "f64"}],
    **{form: [{"T": each} for each in FLOATS]
       for form in [channels_first, volume, for_input, for_weights, for_weights_first, gated, kept, kept_pair, added, three_added,
                    experts, masked, given]},
    byte_weights: [{}],
    nibbles: [{"T": "f16"}, {"T": "f32"}],
    codebook: [{}],
    bytes: [{"C": "i32"}, {"C": "i64"}],
    byte_tiles: [{}],
    gathered_bytes: [{}],
    matmul: [{"T": "i8", "C": "i32"}, {"T": "i8", "C": "f64"}, {"T": "i32", "C": "i32"}],
    eight_bits: [{"T": "f8e4m3"}, {"T": "f8e5m2"}],
    half_real: [{}],
    conjugate: [{"T": "c64"}, {"T": "c128"}],
}
RESULTS = {for_input: "dx", for_weights: "df", for_weights_first: "df"}


def failures():
    """A kernel, its generics and arrays, and what the message must hold."""
    experts_given, _ = next(experts(1))
    codebook_given, _ = next(codebook(1))
    weights_given, _ = next(for_weights(1))
    codebook_given["w"][20, 47] = 200
    return [
        ("experts", {"T": "f32"}, experts_given | {"pick": np.array([0, 1 << 30, 1], np.int32)},
         f"index {1 << 30} is out of range"),
        ("codebook", {}, codebook_given, "index 200 is out of range"),
        ("for_weights", {"T": "f32"}, weights_given | {"x": weights_given["x"][:, :12].copy()},
         "index 12 is out of range"),
    ]
