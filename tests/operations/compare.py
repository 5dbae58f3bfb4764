#!/usr/bin/env python3
"""Runs every exact scalar operation of every type on a device and on the CPU, and compares the results."""

import argparse
import json
import math
import random
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).with_name("operations.krn")
INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
# The bits of the significand, and the highest exponent.
FLOATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127), "f64": (53, 1023)}
VALUES = 40


def integer_values(type_: str) -> list[float]:
    bits = int(type_[1:])
    low = -(2 ** (bits - 1)) if type_[0] == "i" else 0
    edges = [0, 1, 2, 7, -1, -2, -7, bits - 1, bits, 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2 ** (bits // 2)]
    # These lie just above a tie in each float type, where rounding twice goes wrong.
    top = bits - 2
    edges += [2**top + 2 ** (top - precision) + 1 for precision, _ in FLOATS.values() if precision < top]
    chance = random.Random(type_)
    while len(edges) < VALUES:
        edges.append(chance.choice([1, -1]) * chance.getrandbits(chance.randint(3, bits)))
    return [(value - low) % 2**bits + low for value in edges]


def float_values(type_: str) -> list[float]:
    precision, top = FLOATS[type_]
    epsilon, normal = 2.0 ** (1 - precision), 2.0 ** (1 - top)
    largest = (2 - epsilon) * 2.0**top
    edges = [0.0, -0.0, 1.0, -1.0, 0.5, -1.5, 2.5, 3.0, math.inf, -math.inf, math.nan, largest, -largest]
    edges += [normal, normal * epsilon, -normal * (1 - epsilon), normal * (2 - epsilon), 1 + epsilon, 1 - epsilon / 2]
    edges += [1 + 2.0**-other + epsilon for other, _ in FLOATS.values() if other < precision - 1]
    edges += [2.0**power for power in (7, 15, 31, 63) if power <= top]
    chance = random.Random(type_)
    while len(edges) < VALUES:
        exponent = chance.randint(2 - top, top) if len(edges) % 3 == 0 else chance.randint(-4, 8)
        significand = 2 ** (precision - 1) + chance.getrandbits(precision - 1)
        edges.append(chance.choice([1, -1]) * math.ldexp(significand, exponent - precision))
    return edges


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{place}[{index}]")
    else:
        yield place, value


def differences(krn: str, device: str, kernel: str, type_: str) -> list[str]:
    values = float_values(type_) if type_ in FLOATS else integer_values(type_)
    command = [krn, "run", str(SOURCE), kernel, f"T={type_}", f"x=[{','.join(map(repr, values))}]", "--json"]
    results = []
    for name in (device, "cpu"):
        done = subprocess.run([*command, "--device", name], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return [f"{kernel} {type_} failed on {name}: {done.stderr}"]
        # Numbers stay text, so that -0 differs from 0.
        results.append(leaves(json.loads(done.stdout.splitlines()[-1], parse_int=str, parse_float=str)))
    found = [
        f"{kernel} {type_}: {place} is {got} on {device}, and {wanted} on the CPU"
        for (place, got), (_, wanted) in zip(*results, strict=True)
        if got != wanted
    ]
    return [*found[:10], f"({len(found)} differences, with x = {values})"] if found else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--krn", default="build/bin/krn")
    parser.add_argument("--device", required=True)
    options = parser.parse_args()
    runs = [(kernel, type_) for kernel in ("exact", "packed", "casts") for type_ in [*INTEGERS, *FLOATS]]
    with ThreadPoolExecutor(2) as pool:
        failures = list(filter(None, pool.map(lambda run: differences(options.krn, options.device, *run), runs)))
    for lines in failures:
        print(*lines, sep="\n")
    print(f"{len(runs) - len(failures)} agree, {len(failures)} differ")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
