#!/usr/bin/env python3
"""Measures every math function on a device against MPFR, and fails if one is outside its bound."""

import argparse
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from points import FORMATS, functions_of, operands_of

# An odd number of points takes the entry that has each function once, which is the quickest to compile.
QUICK, FULL = 1023, 25_001


def kernel_of(form):
    lines, rows, results = [], 0, 0
    for function in functions_of(form):
        lets = [f"let {'abc'[k]} = bitcast[{form.name}](x[{rows + k}, i]);" for k in range(function.operands)]
        lets += [f"let z = c{2 * form.bits}(a, b);"] * function.is_complex
        stores = [f"y[{results + k}, i] = bitcast[u{form.bits}]({part});" for k, part in enumerate(function.parts)]
        lines.append(f"        if true {{ {' '.join(lets + stores)} }}\n")
        rows, results = rows + function.operands, results + len(stores)
    signature = f"kernel math(x: u{form.bits}[{rows}, n], y: out u{form.bits}[{results}, n])"
    return f"{signature} {{\n    forall i in 0..n {{\n{''.join(lines)}    }}\n}}\n", results


def all_operands(form, count):
    return [operands_of(function, form, count) for function in functions_of(form)]


def run(options, form, operands):
    source, results = kernel_of(form)
    x = np.concatenate(operands)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "math.krn")
        program.write_text(source)
        if options.device == "libclc":
            from libclc_on_host import run_on_host

            return run_on_host(options.krn, program, x, results)
        flags = [] if options.fp == "default" else ["--fp", options.fp]
        if options.target:
            bundle = program.with_suffix(".krnb")
            subprocess.run([options.krn, "compile", program, *flags, "--target", options.target, "-o", bundle], check=True)
            program, flags = bundle, []
        np.save(f"{folder}/x.npy", x)
        command = [options.krn, "run", program, "--device", options.device, f"x={folder}/x.npy"]
        subprocess.run([*command, *flags, f"--save=y={folder}/y.npy"], check=True, stdout=subprocess.DEVNULL)
        return np.load(f"{folder}/y.npy")


def bound_of(function, form, device):
    if form.bits == 16:
        return min(function.bound, 0.51)
    if device == "cpu" and not function.is_complex and "gamma" not in function.name:
        return min(function.bound, 3)
    return function.bound


def meets_subnormals(form, operands, results):
    """WebGPU may take these for zeros."""
    sizes = abs(np.concatenate([operands, results]))
    least_normal = {"f16": 0, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}[form.name]
    return ((sizes > 0) & (sizes < least_normal)).any(axis=0)


def judge_all(form, operands, runs):
    """Prints a row of the table for each function, and gives the misses."""
    import judge

    misses, row = [], 0
    print(f"\n| `{form.name}` | Bound | {' | '.join(runs)} |\n{'|---' * (len(runs) + 2)}|")
    for function, bits in zip(functions_of(form), operands):
        x = form.decode(bits)
        exact = judge.exact_results(function, x)
        scale = judge.scale_of(function, x, exact)
        cells = []
        for name, saved in runs.items():
            got = form.decode(saved[form.name][row : row + len(exact)])
            errors = judge.errors(form, got, exact, scale).max(axis=0)
            if saved["device"] == "wgpu":
                errors[meets_subnormals(form, x, exact)] = 0
            cells.append(f"{errors.max():.2f}" if errors.max() < 1e4 else "wrong")
            outside = np.flatnonzero(errors > bound_of(function, form, saved["device"]))
            outside = outside[np.unique(bits[:, outside], axis=1, return_index=True)[1]] if len(outside) else outside
            for k in outside[np.argsort(-errors[outside], kind="stable")][:3]:
                misses.append(
                    f"{name}: {form.name} {function.name} of {x[:, k].tolist()} is {got[:, k].tolist()}, "
                    f"{errors[k]:.3g} ULP from {exact[:, k].astype('f8').tolist()} (one of {len(outside)})"
                )
        print(f"| {function.name} | {bound_of(function, form, '')} | {' | '.join(cells)} |")
        row += len(exact)
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--krn", default="build/bin/krn")
    parser.add_argument("--device", default="cpu", help="or `libclc`, for NVIDIA's code with that library on the host")
    parser.add_argument("--target", help="such as cpu-v1; the default is the device's own")
    parser.add_argument("--fp", default="default", choices=["default", "portable"])
    parser.add_argument("--types", nargs="+", choices=[form.name for form in FORMATS])
    parser.add_argument("--full", action="store_true", help=f"{FULL} points, not {QUICK}, and every 16-bit value")
    parser.add_argument("--save", metavar="FILE.npz", help="keep the results and do not judge them: needs no MPFR")
    parser.add_argument("--judge", metavar="FILE.npz", nargs="+", help="judge such files, and run nothing")
    options = parser.parse_args()
    if not options.judge and options.device != "libclc":
        if subprocess.run([options.krn, "devices", options.device], check=False).returncode:
            return 77
    np.seterr(all="ignore")
    own = {"device": "portable" if options.fp == "portable" else options.device}
    runs = {Path(path).stem: dict(np.load(path)) for path in options.judge or []} or {options.device: own}
    misses = []
    for form in FORMATS:
        if options.types and form.name not in options.types:
            continue
        # The host's 16-bit arithmetic is not NVIDIA's.
        if options.device == "libclc" and form.bits == 16:
            continue
        operands = all_operands(form, QUICK if not options.full else 2**16 + 1 if form.bits == 16 else FULL)
        digest = zlib.crc32(np.concatenate(operands).tobytes())
        if not options.judge:
            own.update({form.name: run(options, form, operands), f"{form.name} points": digest})
        for name, saved in runs.items():
            if saved.get(f"{form.name} points") != digest:
                parser.error(f"{name} does not hold these {form.name} points: give --full and --types as when saving")
        if not options.save:
            misses += judge_all(form, operands, runs)
    if options.save:
        np.savez_compressed(options.save, **own)
    print("", *misses, sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
