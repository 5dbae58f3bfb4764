#!/usr/bin/env python3
"""Runs every candidate schedule of the kernels in candidates.krn on awkward sizes, and then schedules changed by hand.

A candidate must give NumPy's result on some size, and on the others say that they do not fit. A changed schedule may
also be refused whole.
"""

import argparse
import multiprocessing
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).resolve().with_suffix(".krn")
FLAT = [(1, 1), (0, 5), (3, 0), (2, 3), (5, 8), (67, 9), (260, 4), (33, 64), (3, 130), (36, 68), (2, 1028), (1, 4999), (2, 9000)]
DEEP = [(1, 1, 1), (0, 4, 4), (2, 3, 5), (3, 36, 68), (2, 70, 33), (70, 5, 8), (9, 2, 700), (1, 301, 70), (1, 11, 300)]
FIVE = [(1, 1, 1, 1, 1), (2, 0, 3, 2, 2), (2, 3, 5, 7, 3), (3, 35, 2, 3, 33), (5, 9, 8, 11, 13), (4, 8, 4, 4, 12)]


def last_nonzero(x):
    return np.array([row[row != 0][-1] if row.any() else 0 for row in x], "f4")


def windows(x):
    m, n = (max(size - 2, 0) for size in x.shape[1:])
    return sum(x[:, u : u + m, v : v + n].sum(0) * (u - v + 1) for u in range(3) for v in range(3))


def stencil(x):
    m, n = x.shape
    v = x + np.pad(np.where(x < 0, np.roll(x, 1, 1), x), ((1, 0), (0, 1)), constant_values=7)[:-1, 1:]
    return v + np.vstack([v[1:], v[-1:]]) + x[np.arange(n) % m, np.arange(n) // m] if m else x


KERNELS = {
    "stencil": (FLAT, stencil),
    "halves": (FLAT, lambda x: [np.where(sum(np.indices(x.shape)) % 2 == k, 1, y) for k, y in enumerate([np.roll(x, 1, 1) + x, 5])]),
    "add": (FLAT, lambda x: x + np.subtract.outer(*map(np.arange, x.shape))),
    "shift": (FLAT[:1] + FLAT[2:], lambda x: np.vstack([0 * x[:1], x[:-1]])),
    "turn": (DEEP, lambda x: x.swapaxes(1, 2)),
    "mirror": (FIVE, lambda x: x.transpose(3, 0, 4, 2, 1) + np.arange(x.shape[2])[:, None]),
    "shuffle": (DEEP, lambda x: x.swapaxes(0, 1)),
    "scatter": (FLAT, lambda x: x.sum(0)),
    "bins": (FLAT, lambda x: np.bincount(x.ravel().astype(int) + 3, np.add.outer(range(len(x)), np.arange(x.shape[1]) % 2).ravel(), 8)),
    "gather_rows": (FLAT, lambda x: [-x[k::3].sum(0) for k in range(3)]),
    "cell": (FLAT, lambda x: x.sum()),
    "blocks": (FLAT, lambda x: 2 * x),
    "total": (FLAT, lambda x: x.sum()),
    "rows": (FLAT, lambda x: x.sum(1)),
    "centre": (FLAT, lambda x: x + (x.max(1, initial=-9, keepdims=True) - x).sum(1, keepdims=True)),
    "peaks": (FLAT[:1] + FLAT[3:], lambda x: x + x.argmax(1)[:, None] + x.sum(1, keepdims=True)),
    "columns": ([shape[::-1] for shape in FLAT], lambda x: x.sum(0)),
    "channels": (DEEP, lambda x: x.sum((0, 2))),
    "last": (FLAT, last_nonzero),
    "filter": (DEEP, windows),
    "distances": ([(1, 1), (9, 4), (37, 7), (260, 4)], lambda x: abs(x[:, None] - x).sum(2)),
    "powers": (FLAT, lambda x: np.exp2(x - x.max(1, initial=-9, keepdims=True)).sum(1) * 64),
    "spread": ([shape[::-1] for shape in FLAT], lambda x: x + ((x - x.min(0, initial=9)) ** 2).sum(0)),
    "margins": (FLAT, lambda x: np.append(x.sum(1), (x * x).sum(0))),
    "ragged": (FLAT, lambda x: [row[i % 5 :].sum() for i, row in enumerate(x)]),
    "skewed": ([(0,), (200,), (20000,)], lambda x: [x[int(abs(x[i])) : len(x) >> i // 19 if i % 19 == 0 else 100 + i % 7].sum()
                                                    for i in range(-(-len(x) // 100))]),
    "squares": ([(s, 3, 3) for s in (0, 1, 100, 700)], lambda x: x @ x),
    "pairs": ([(1, 1), (37, 2), (700, 1)], lambda x: abs(x[:, :1] - x[:, 0]).sum(1)),
}
POWERS = [1, 2, 4, 8, 16, 32, 64, 128, 256]
CHANGES = {
    "patches": {"threads": POWERS[5:], "width": [1, 2, 8], "depth": [2, 4], "deep": [0, 1], "broad": [0, 1],
                "lanes": POWERS[:6], "together": [1, 2], "aligned": [0, 1]},
    "tiles": {"threads": POWERS, "side": POWERS[2:], "spans": [1, 2, 3], "skew": [0, 8, 16]},
    "flat": {"threads": POWERS[3:], "width": [1, 2, 4, 8], "depth": [1, 2]},
    "chunks": {"threads": POWERS[:6], "longest": POWERS[4:]},
    "points": {"threads": POWERS, "width": [1, 2, 4], "depth": [1, 2, 3, 8], "interleaved": [0, 1]},
    "strips": {"threads": POWERS, "depth": [1, 3, 5], "deep": [0, 1], "breadth": [1, 2], "broad": [0, 1], "unrolled": [0, 1, 2],
               "cut": [0, 16], "leading": [0, 1]},
    "columns": {"threads": POWERS[4:], "team": POWERS[:6], "width": [1, 2], "unrolled": [0, 1], "cut": [0, 16],
                "online": [0, 0, 1]},
    "ranges": {"threads": POWERS[6:], "team": POWERS[5:], "spread": [0, 1]},
    "rows": {"threads": POWERS[4:], "team": POWERS[:7], "width": [1, 2], "kept": [0, 3], "parked": [0, 100], "adapts": [0, 1],
             "folds": [0, 1], "cut": [0, 16], "online": [0, 0, 1], "bands": [0, 0, 2]},
}
ATOMIC_CHANGES = {
    "owners": {"threads": POWERS},
    "tallies": {"threads": POWERS, "kib": [8, 40], "width": [1, 2, 4], "depth": [1, 2, 8], "stacked": [0, 1]},
}


def shared_rows(chance):
    """Fields that go together, which would seldom be drawn one by one."""
    kernel = chance.choice(["total", "rows", "centre", "centre", "peaks", "peaks", "channels", "last", "powers"])
    team, width = chance.choice([32, 128]), chance.choice([1, 2, 4]) if kernel != "last" else 1
    fields = [f"threads={team}, team={team}, width={width}"]
    if options.target.startswith("sm_") and int(options.target[3:]) >= 90:
        fields.append(f"cluster={chance.choice([1, 2, 4, 8])}")
    if width > 1 and kernel not in ("total", "channels"):
        fields.append(f"peels={chance.choice([0, 1])}")
    extras = {"centre": ["kept=3", "parked=1200"], "peaks": ["kept=2", "parked=700"], "channels": ["folds=1"], "powers": ["online=1"]}
    fields.append(chance.choice(extras.get(kernel, []) + ["cut=0"]))
    return f"{kernel}.1=rows({', '.join(fields)})"


def changed(chance, kernel):
    if kernel in ("bins", "gather_rows", "cell"):
        kind = chance.choice(list(ATOMIC_CHANGES))
        fields = [f"{name}={chance.choice(values)}" for name, values in ATOMIC_CHANGES[kind].items()]
        return f"{kernel}.1={kind}({', '.join(fields)})"
    reduces = kernel not in ("add", "stencil", "halves", "shift", "turn", "mirror", "shuffle", "scatter")
    if reduces and chance.random() < 0.25:
        return shared_rows(chance)
    kind = chance.choice(list(CHANGES)[5:] if reduces else list(CHANGES)[:5])
    fields = [f"{name}={chance.choice(values)}" for name, values in CHANGES[kind].items() if chance.random() < 0.5]
    return f"{kernel}.1={kind}({', '.join(fields)})"


def run(choice):
    """Gives "right", "refused" or what went wrong."""
    import krn

    name = choice.split(".")[0]
    shapes, reference = KERNELS[name]
    device = krn.device(options.device)
    kernel = krn.jit(SOURCE.read_text(), device=device, schedule=choice, cache=False)[name]
    outcome = "refused"
    for shape in shapes:
        x = np.random.default_rng(shape).integers(-3, 4, shape).astype("f2" if name == "shift" else "f4")
        wanted = np.asarray(reference(x)).astype(x.dtype)
        arrays = [krn.empty(each.shape, x.dtype, device) for each in (x, wanted)]
        arrays[0].frombytes(x.tobytes())
        arrays[1].frombytes(bytes(wanted.nbytes))
        try:
            kernel(*arrays)
            device.synchronize()
        except krn.Error as error:
            if "cannot run as" in str(error):
                return "refused"
            if "these sizes do not fit" in str(error):
                continue
            return f"{shape}: {error}"
        if not np.array_equal(np.frombuffer(arrays[1].tobytes(), x.dtype), wanted.ravel()):
            return f"{shape}: a wrong result"
        outcome = "right"
    return outcome


def main():
    sys.path.insert(0, str(options.krn.resolve().parents[1] / "python"))
    listed = []
    for kernel in KERNELS:
        command = [options.krn, "inspect", SOURCE, kernel, "--emit", "schedules", "--target", options.target]
        listed += re.findall(r"^  ([\w.]+=\w+(?:\(.*?\))?)", subprocess.check_output(command, text=True), re.M)
    chance = random.Random(options.seed)
    listed = sorted(set(listed))[options.seed % options.every :: options.every]
    by_hand = [changed(chance, chance.choice(list(KERNELS))) for _ in range(options.changed)]
    with multiprocessing.Pool(options.jobs) as pool:
        outcomes = pool.map_async(run, listed + by_hand, 1).get(1400)
    right, failures = Counter(), 0
    for choice, outcome in zip(listed + by_hand, outcomes):
        right[re.search(r"=(\w+)", choice)[1]] += outcome == "right"
        if outcome != "right" and (outcome != "refused" or choice in listed):
            failures += 1
            print(f"FAIL {choice}: {outcome}")
    print(f"{len(listed)} candidates and {len(by_hand)} changed by hand; {failures} failed; right: {dict(right)}")
    return int(failures > 0 or not listed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--krn", default="build/bin/krn", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", default="cpu", help="the device's")
    parser.add_argument("--every", default=1, type=int, metavar="N", help="take each Nth candidate")
    parser.add_argument("--changed", default=200, type=int, metavar="COUNT")
    parser.add_argument("--seed", default=0, type=int)
    parser.add_argument("--jobs", default=1, type=int)
    options = parser.parse_args()
    sys.exit(main())
