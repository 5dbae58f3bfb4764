"""Runs std.scan, std.sort, std.random and std.fft through `krn run`, against references.py and Random123's answers."""

import sys

import harness
import numpy as np
import references
from numpy.testing import assert_allclose, assert_array_equal
from references import fft, stable_order, stable_sort

SEED = 0x9876_5432_10FE_DCBA
rng = np.random.default_rng(1)


def cuts_of(sizes):
    return np.cumsum([0, *sizes])


def stretches(x, cuts):
    return np.split(x, cuts[1:-1], axis=-1)


def each(function, x, cuts):
    return np.concatenate([function(part) for part in stretches(x, cuts)], axis=-1)


def assert_same_bits(got, expected):
    assert_array_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"))


def any_bits(dtype, n):
    return np.frombuffer(rng.bytes(int(n) * np.dtype(dtype).itemsize), dtype).copy()


def scan_sums(device):
    cuts = cuts_of([0, 1, 2, 31, 257, 1025, 2048, 2049, 4097, 8193, 12288, 12289, 30011])
    for dtype in device.pick([np.int64], [np.uint8, np.int32]):
        x = any_bits(dtype, cuts[-1])
        assert_array_equal(device.run("sums", "y", cuts=cuts, x=x), each(references.sums, x, cuts))
        before = each(references.sums_before, x, cuts)
        assert_array_equal(device.run("sums_before", "y", cuts=cuts, x=x), before + dtype(7))


def scan_floats_repeat(device):
    x = rng.random(50_021 if device.quick else 3_000_017, np.float32)
    y = device.run("whole_sums", "y", x=x)
    assert_allclose(y, references.sums(x), rtol=1e-5)
    assert_same_bits(device.run("whole_sums", "y", x=x), y)


def scan_in_place_with_strides(device):
    x = any_bits(np.int32, 20_011)
    got = device.run("sums_backwards", "x", x=x)
    x[::-2] = references.sums(x[::-2])
    assert_array_equal(got, x)


def lines_of(*shape):
    x = any_bits([("slope", "u4"), ("offset", "u4")], np.prod(shape)).reshape(shape)
    x["slope"] |= 1
    return x


def by_rows(function, x):
    return np.stack([function(row.copy()) for row in x.reshape(-1, x.shape[-1])]).reshape(x.shape)


def scan_keeps_order(device):
    x = lines_of(35_023)
    assert_array_equal(device.run("compositions", "y", x=x), references.compositions(x))


def scan_rows(device):
    lengths = [0, 1, 2, 5, 16, 17, 64, 65, 257, 258, 1000, 4096, 4097]
    for dtype, m, more in device.pick([(np.int32, 3, [25_001])], [(np.uint8, 1100, []), (np.int64, 67, [30_011])]):
        cuts = cuts_of(lengths + more)
        x = any_bits(dtype, m * cuts[-1]).reshape(m, -1)
        assert_array_equal(device.run("row_sums", "y", cuts=cuts, x=x), each(lambda v: v.cumsum(-1, dtype), x, cuts))


def scan_few_long_rows(device):
    for shape in device.pick([(2, 1, 32_772)], [(1, 100_000), (5, 70_000)]):
        x = lines_of(*shape)
        assert_array_equal(device.run("compositions", "y", x=x), by_rows(references.compositions, x))


def scan_rows_of_floats(device):
    x = rng.random(device.pick([(3, 20_001)], [(7, 1_000_001)])[-1], np.float32)
    assert_allclose(device.run("whole_sums", "y", x=x), x.cumsum(-1, np.float64), rtol=3e-6)
    halves = np.ones((3, 5000), np.float16)
    assert_array_equal(device.run("whole_sums", "y", x=halves), halves.cumsum(-1, np.float32).astype(np.float16))


def scan_middle_axis(device):
    def expected(row):
        return references.compositions(np.concatenate([np.array([(3, 5)], row.dtype), row[:-1]]))

    for a, b, lengths in device.pick([(2, 19, [1, 7, 33, 129, 1001])], [(3, 2, [64, 9001]), (2, 300, [31, 200])]):
        cuts = cuts_of(lengths)
        x = lines_of(a, cuts[-1], b)
        wanted = each(lambda part: by_rows(expected, part), x.swapaxes(1, 2), cuts)
        for teams in "false", "true":
            assert_array_equal(device.run("middle_compositions", "y", TEAMS=teams, cuts=cuts, x=x), wanted)


def scan_select(device):
    cuts = cuts_of([0, 1, 3, 1024, 1025, 4096, 4097, 10007, 5000, 5000])
    x = rng.standard_normal(cuts[-1], np.float32)
    x[-10000:-5000], x[-5000:] = -1, 1
    y, counts = device.run("selections", "y counts", cuts=cuts, x=x, y=np.zeros_like(x))
    for got, part, count in zip(stretches(y, cuts), stretches(x, cuts), counts):
        kept = references.positives(part)
        assert_array_equal(count, len(kept))
        assert_array_equal(got[:count], kept)


def keys_of(dtype, n):
    """Any bits, with many repeats of the extreme values."""
    if np.dtype(dtype).kind == "f":
        extremes = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1], dtype)
    else:
        extremes = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.where(rng.random(n) < 0.3, rng.choice(extremes, n), any_bits(dtype, n))


def sort_keys(device):
    cuts = cuts_of(device.pick([0, 1, 2, 257, 4096, 8193], [4097, 8192, 70_001]))
    more = [np.uint8, np.uint16, np.float16, np.int16, np.int32, np.int64, np.uint64, np.float64]
    for dtype in device.pick([np.float32, np.int8], more):
        x = keys_of(dtype, cuts[-1])
        assert_same_bits(device.run("sorts", "x", cuts=cuts, x=x), each(stable_sort, x, cuts))
    x = any_bits(np.uint32, 17_011 if device.quick else 3_000_017)
    assert_array_equal(device.run("whole_sort", "x", x=x), stable_sort(x))


def sort_in_portions(device):
    cuts = cuts_of([3, 301, 5003])
    for dtype in device.pick([np.int16], [np.float32, np.uint64]):
        x = keys_of(dtype, cuts[-1])
        assert_same_bits(device.run("sort_in_portions", "x", cuts=cuts, x=x), each(stable_sort, x, cuts))


def sort_is_stable(device):
    cuts = cuts_of(device.pick([0, 1, 301, 2049, 4097], [4096, 50_021]))
    for dtype in device.pick([np.float16], [np.int8, np.float32, np.int64]):
        x = keys_of(dtype, cuts[-1])
        assert_array_equal(device.run("orders", "order", cuts=cuts, x=x), each(stable_order, x, cuts))


def sort_pairs_with_strides(device):
    for dtype in device.pick([np.complex128], [np.uint16]):
        keys, values = keys_of(np.uint8, 4099), any_bits(dtype, 4099)
        order = (len(keys) - 1 - stable_order(keys[::-1]))[::-1]
        got = device.run("sort_backwards", "keys values", keys=keys, values=values)
        assert_array_equal(got[0], keys[order])
        assert got[1].tobytes() == values[order].tobytes()


def row_orders(x, cuts):
    """Positions in each stretch, and in the whole row."""
    order = each(lambda part: part.argsort(-1, kind="stable"), x, cuts)
    return order, order + np.repeat(cuts[:-1], np.diff(cuts))


def sort_rows(device):
    lengths = [0, 1, 2, 8, 9, 40, 41, 100, 256, 257, 513, 1024, 1025, 4097]
    more = [(np.uint8, 37, [8193]), (np.float16, 300, []), (np.int64, 5, [4096, 40_001]), (np.float32, 3, [70_001])]
    for dtype, m, longer in device.pick([(np.float32, 2, [])], more):
        cuts = cuts_of(lengths + longer)
        x = keys_of(dtype, m * cuts[-1]).reshape(m, -1)
        keys, order = device.run("row_sorts", "x order", cuts=cuts, x=x)
        wanted, sources = row_orders(x, cuts)
        assert_array_equal(order, wanted)
        assert_same_bits(keys, np.take_along_axis(x, sources, -1))


def sort_columns_in_groups(device):
    cuts = cuts_of([2, 7, 17, 64, 65, 129, 300, 1025, 2100])
    for dtype, m in device.pick([(np.int16, 3)], [(np.float64, 35)]):
        x = keys_of(dtype, m * cuts[-1]).reshape(-1, m)
        positions = np.indices(x.shape, np.int32)[0]
        keys, values = device.run("column_pairs", "keys values", cuts=cuts, keys=x, values=positions)
        sources = row_orders(x.T, cuts)[1].T
        assert_array_equal(values, sources)
        assert_same_bits(keys, np.take_along_axis(x, sources, 0))


def largest_first(x):
    """The reverse of a stable sort of the reversed row, so the earlier of equals leads."""
    return x.shape[-1] - 1 - x[..., ::-1].argsort(-1, kind="stable")[..., ::-1]


def sort_higher_ranks(device):
    x = rng.integers(-9, 9, (2, 5, 21), np.int16)
    order, at = x.argsort(-1, kind="stable"), largest_first(x)[..., :2]
    wanted = np.sort(x), order, np.sort(x), order, np.take_along_axis(x, at, -1), at
    for skip in 1, 2:
        got = device.run("sorts_in_space", "keys order paired values best at", skip=skip, x=x, keys=x, paired=x,
                         values=np.indices(x.shape, np.float32)[2])
        for found, expected in zip(got, wanted):
            assert_array_equal(found[:, ::skip], expected[:, ::skip])


def sort_top(device):
    sizes = [(0, 0), (5, 0), (1, 1), (30, 30), (100, 3), (129, 1), (1000, 77), (2500, 1200), (8200, 600)]
    sizes = device.pick(sizes, [(70_001, 5), (300_000, 300), (50_000, 5000), (40_000, 17_000), (33_000, 33_000)])
    cuts, kept = (cuts_of(column) for column in zip(*sizes))
    n = 2 * cuts[-1]
    more = [keys_of(np.int8, n), keys_of(np.float16, n), any_bits(np.int64, n), rng.standard_normal(n, np.float32)]
    for x in device.pick([keys_of(np.float32, n), any_bits(np.int16, n)], more):
        x = x.reshape(2, -1)
        values, at = device.run("tops", "values at", cuts=cuts, kept=kept, x=x, values=np.zeros((2, kept[-1]), x.dtype))
        for part, got, where in zip(stretches(x, cuts), stretches(values, kept), stretches(at, kept)):
            wanted = largest_first(part)[:, : got.shape[1]]
            assert_array_equal(where, wanted)
            assert_same_bits(got.copy(), np.take_along_axis(part, wanted, -1))


# Counter, key and result, from Random123's kat_vectors.
KNOWN_ANSWERS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [*[0xFFFFFFFF] * 6, 0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
        + [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ],
    np.uint32,
)


def philox(counters, keys):
    (a, b, c, d), (low, high) = counters.T.astype(np.uint64), keys.T.astype(np.uint64)
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second % 2**32, first >> 32 ^ d ^ high, first % 2**32
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d], axis=1).astype(np.uint32)


def words_of(n, bits=32, stream=0):
    counters = np.zeros((n + 1, 4), np.uint32)
    counters[:, 0], counters[:, 2] = range(n + 1), stream
    words = philox(counters, np.array([[SEED % 2**32, SEED >> 32]])).ravel()
    return (words.view(np.uint64) if bits == 64 else words)[:n]


def uniform_of(words, dtype):
    is_float = np.dtype(dtype).kind == "f"
    digits = np.finfo(dtype).nmant + 1 if is_float else np.iinfo(dtype).bits
    top = words >> (8 * words.itemsize - digits)
    return (top / 2.0**digits if is_float else top).astype(dtype)


def normal_of(words, dtype):
    radius = np.sqrt(-2 * np.log((words[0::2].astype(dtype) + dtype(0.5)) / 2.0 ** (8 * words.itemsize)))
    angle = 2 * np.pi * uniform_of(words[1::2], dtype).astype(np.float64)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).ravel()


def random_known_answers(device):
    counters, keys, answers = (part.copy() for part in np.split(KNOWN_ANSWERS, [4, 6], axis=1))
    assert_array_equal(philox(counters, keys), answers)
    assert_array_equal(device.run("blocks", "y", counters=counters, keys=keys), answers)


def random_uniform(device):
    cuts = cuts_of([0, 1, 2, 7, 2049, 4096, 4097, 10007])
    for dtype in device.pick([np.float32, np.float64], [np.float16, np.int8, np.uint32, np.int64]):
        y = np.zeros(cuts[-1], dtype)
        expected = each(lambda part: uniform_of(words_of(len(part), 8 * part.itemsize), dtype), y, cuts)
        assert_same_bits(device.run("uniforms", "y", seed=SEED, cuts=cuts, y=y), expected)
    y, transposed = device.run("uniform_matrices", "y transposed", seed=SEED, y="zeros:67x71", transposed="zeros:71x67")
    assert_array_equal(y.ravel(), uniform_of(words_of(y.size), np.float32))
    assert_array_equal(transposed.T, y)


def random_normal(device):
    n = 10_007
    for dtype in device.pick([np.float32], [np.float64]):
        y = device.run("normals", "y", seed=SEED, y=np.zeros(n, dtype))
        tolerance = 40 * float(np.finfo(dtype).eps)
        assert_allclose(y, normal_of(words_of(n + 1, 8 * y.itemsize), dtype)[:n], atol=tolerance)
        assert_allclose([y.mean(), y.var(), np.mean(abs(y) < 1)], [0, 1, 0.6827], atol=4 / np.sqrt(n))


def random_generator(device):
    words, floats, bells = device.run("draws", "words floats bells", seed=SEED, words="zeros:67x5")
    expected = np.array([words_of(8, stream=k) for k in range(67)])
    assert_array_equal(words, expected[:, :5])
    assert_array_equal(floats, uniform_of(expected[:, 5], np.float32))
    assert_allclose(bells, normal_of(expected[:, 6:].ravel(), np.float32)[::2], atol=1e-5)


def random_by_position(device):
    for dtype in device.slowly([np.float32], [np.float64, np.float16]):
        flat, bells, filled = device.run("by_position", "flat bells filled", seed=SEED, flat=np.zeros(1001, dtype))
        assert_same_bits(flat, uniform_of(words_of(1001, 8 * flat.itemsize), dtype))
        assert_same_bits(bells, filled)


def signal_of(dtype, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


def assert_near(got, expected):
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    assert error < 6 * np.finfo(got.dtype).eps, f"a relative error of {error:.3g} for {got.dtype}{got.shape}"


def fft_lengths(device):
    powers = [2**k for k in range(14)]
    short = [0, 3, 5, 6, 7, 9, 10, 12, 14, 15, 17, 31, 143, 384, 1000, 1009]
    cuts = cuts_of(device.pick(short + powers, [1025, 4099, 5**6, 3**10, 2**14, 2**15, 2**16, 2**17]))
    for dtype, inverse in device.pick([(np.complex64, 0), (np.complex128, 1)], [(np.complex64, 1), (np.complex128, 0)]):
        x = signal_of(dtype, 3, cuts[-1])
        y = device.run("transforms", "y", INVERSE=["false", "true"][inverse], cuts=cuts, x=x)
        for got, part in zip(stretches(y, cuts), stretches(x, cuts)):
            if part.size:
                assert_near(got, fft(part, inverse))


def fft_in_groups(device):
    lengths = device.pick([1, 8, 17, 24, 64, 131, 360, 1155], [256, 512, 521, 1024, 1031, 2048, 4320, 8192, 100_000])
    cuts = cuts_of(lengths)
    for a, b in device.pick([(3, 1), (2, 3)], [(2, 9)]):
        x = signal_of(np.complex64, a, cuts[-1], b)
        y = device.run("transforms_in_groups", "y", cuts=cuts, x=x)
        for got, part in zip(stretches(y.swapaxes(1, 2), cuts), stretches(x.swapaxes(1, 2), cuts)):
            assert_near(got, fft(part, True))


def fft_tailored(device):
    """Each has enough points to get code for its own lengths."""
    kinds = [(np.float32, 2, (30, 18, 120))]
    more = [(np.float64, 1, (450, 75)), (np.float32, 3, (12, 60, 96)), (np.float32, 2, (2, 34, 1000))]
    more += [(np.float32, 1, (9, 4000)), (np.float32, 1, (20000, 4)), (np.float64, 2, (2187, 31)), (np.float32, 1, (300, 122))]
    for dtype, axes, shape in device.slowly(device.pick([], kinds), more):
        x = rng.standard_normal(shape).astype(dtype)
        half, back = device.run("tailored_grid", "half back", AXES=axes, x=x)
        assert_near(half, np.fft.rfftn(x.astype(np.float64), axes=range(-axes, 0)))
        assert_near(back, x)
    for shape in device.slowly([], [(1, 60_000, 1), (1, 17, 2000), (2, 12_000, 3), (40, 1001, 1)]):
        x = signal_of(np.complex64, *shape)
        y, turned = device.run("tailored_middle", "y turned", x=x)
        assert_near(y, np.fft.ifft(x.astype(np.complex128), axis=1))
        assert_near(turned.swapaxes(1, 2), y)


def fft_ranks_and_strides(device):
    for shape in device.pick([(64, 3, 32)], [(128,), (37, 512), (20, 2, 3, 24)]):
        x = signal_of(np.complex64, *shape)
        assert_near(device.run("transform_both_ends", "x", x=x), fft(fft(x).T).T)


def fft_real_rows(device):
    def check(lengths, dtype, rows, **generics):
        cuts, halves = cuts_of(lengths), cuts_of([n // 2 + 1 for n in lengths])
        x = rng.standard_normal((rows, cuts[-1])).astype(dtype)
        z = signal_of(np.result_type(dtype, 1j), rows, halves[-1])
        y, back = device.run("real_transforms", "y back", cuts=cuts, halves=halves, x=x, z=z, **generics)
        parts = map(stretches, (x, y, z, back), (cuts, halves, halves, cuts))
        for n, part, got, given, found in zip(lengths, *parts):
            if n == 0:
                assert not got.any()
            else:
                assert_near(got, fft(part)[:, : n // 2 + 1])
                assert_near(found, np.fft.irfft(given.astype(np.complex128), n))

    lengths = device.pick([0, 2, 30, 128], [1, 4, 6, 9, 34, 37, 100, 1000, 1155, 2**15])
    check(device.slowly(lengths, [4096, 2018, 3**9]), np.float32, 5)
    if device.thorough:
        check([2, 3, 64, 256, 1024, 2018, 1009, 2**16, 100_000], np.float64, 2)
        # Small groups take the CPU along a GPU's paths.
        lengths = [1, 2, 8, 17, 34, 48, 128, 131, 256, 720, 1024, 1042, 1155, 4096, 8640, 2062, 3**9]
        check(lengths, np.float32, 3, THREADS=64)


def fft_grids(device):
    more = [(2, (3, 64, 35)), (4, (3, 4, 5, 6)), (1, (7,)), (2, (1, 1))]
    for axes, shape in device.slowly(device.pick([], [(3, (2, 5, 6, 8))]), more):
        last = tuple(range(-axes, 0))
        x = rng.standard_normal(shape, np.float32)
        half, back = device.run("real_grid", "half back", AXES=axes, x=x)
        assert_near(half, np.fft.rfftn(x.astype(np.float64), axes=last))
        assert_near(back, x)
        if device.thorough:
            z = signal_of(np.complex64, *shape)
            turned, back = device.run("complex_grid", "turned back", AXES=axes, x=z, turned=z.T.copy())
            assert_near(turned.T, np.fft.fftn(z.astype(np.complex128), axes=last))
            assert_near(back, z)


if __name__ == "__main__":
    sys.exit(harness.main(globals(), ["scan_", "sort_", "random_", "fft_"]))
