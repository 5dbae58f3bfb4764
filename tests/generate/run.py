#!/usr/bin/env python3
"""Runs seeded random programs, and shrinks those that go wrong.

  arrays   kernel-level statements, fused and not, against NumPy
  windows  filters, tables of distances and tensor products, against NumPy
  stencils chains of stencils with every kind of edge, steps in place and permutations, against NumPy
  device   device code, bit for bit against the unoptimised CPU
  overlaps right sides and arguments that reach what is being written, against NumPy
  checks   elements that nothing reads, and that must fail the call all the same
  sums     sums that outgrow their elements' type, against NumPy
  products products of matrices with guards and epilogues, some in calls that stay calls, against NumPy
  chains   products whose elements are masked, reduced along rows and multiplied again, against NumPy
  scatters atomics into cells, bins and rows, against NumPy
  steps    loops that update an array in place, fused and not, against NumPy
  swaps    loops that swap arrays, with tuples, defaults and structs of views, against NumPy
  reductions dependent, ragged and crossing reductions, and those of small vectors, against NumPy
  lengths  plain statements at sizes of every length and alignment, against NumPy
  points   arrays whose last dimension is short, read and updated in place, against NumPy
  orders   independent statements in several orders, which must all make as many launches
  portable any floats under `--fp portable`: the same bits on each device, for each layout, and near the default's
  gradients `backward` and `tangent` against each other and finite differences
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import arrays
import chains
import checks
import device
import gradients
import lengths
import numpy as np
import orders
import overlaps
import points
import portable
import products
import reductions
import scatters
import stencils
import steps
import sums
import swaps
import windows
from choices import Choices, Tree, shrink
from programs import DTYPES, Call, Data, Program, from_bf16
from runner import Outcome, Runner, Setting

FAMILIES = [arrays, windows, stencils, device, overlaps, checks, sums, reductions, products, scatters, steps, orders]
FAMILIES += [lengths, points, chains, swaps, gradients, portable]
GENERATORS = {family.__name__: family.generate for family in FAMILIES}
# What a generated program may rightly fail with.
FAILED_CHECK = re.compile(r"error: (index|slice|the slice|.*division by zero|.*divi.* zero)")
LOCATED = re.compile(r"[^\n]*:\d+:\d+: error: (?!internal)")
# The atomics that WebGPU cannot make right.
LIMIT_OF_DEVICE = re.compile(r"[^\n]*:\d+:\d+: error: (WebGPU has no atomics of f64|WebGPU's atomics|this device has no 64-bit)")


def differs(got: Data, wanted: Data, signed_zeros: bool) -> Data:
    """For each element. All NaNs are alike, and a struct's padding does not count."""
    if got.dtype.names:
        fields = [differs(got[name], wanted[name], signed_zeros).reshape(len(got), -1) for name in got.dtype.names]
        return np.hstack(fields).any(axis=1)
    if got.dtype.kind == "c":
        return differs(got.real, wanted.real, signed_zeros) | differs(got.imag, wanted.imag, signed_zeros)
    if got.dtype.kind == "b":
        return np.not_equal(got.view("u1"), wanted.view("u1"))
    if got.dtype.kind != "f":
        return np.not_equal(got, wanted)
    unequal = (got != wanted) | (signed_zeros & (np.signbit(got) != np.signbit(wanted)))
    return np.where(np.isnan(got), ~np.isnan(wanted), unequal)


def difference(got: Outcome, wanted: Outcome, signed_zeros: bool) -> str | None:
    if isinstance(got, str):
        return None if isinstance(wanted, str) and FAILED_CHECK.search(got) and FAILED_CHECK.search(wanted) else got
    if isinstance(wanted, str):
        return "no failure, though the reference has " + wanted
    for name in wanted:
        ours, right = (from_bf16(v) if v.dtype == DTYPES["bf16"] else v for v in (got[name], wanted[name]))
        if (wrong := np.flatnonzero(differs(ours, right, signed_zeros))).size:
            at = wrong[0]
            return f"wrong values: {wrong.size} in {name}, where [{at}] is {ours[at]} and not {right[at]}"
    return None


def misjudged(got: Outcome, error: str) -> str | None:
    if isinstance(got, str):
        return None if LOCATED.match(got) and f"error: {error}" in got else got
    return f"no failure, though one is due: {error}"


def describe(call: Call) -> str:
    return "; ".join(
        f"{a.name} = {a.value}" if a.storage is None else f"{a.name} {list(a.value.shape)} {a.strides}+{a.offset}"
        for a in call.arguments
    )


def count_launches(krn: str, source: str) -> int:
    """Those of every branch of the plan."""
    with tempfile.NamedTemporaryFile("w", suffix=".krn") as file:
        print(source, file=file, flush=True)
        command = [krn, "inspect", file.name, "main", "--target", "sm_90", "--emit", "plan"]
        plan = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return len(re.findall(r"^ *launch ", plan, re.MULTILINE))


def order_matters(krn: str, program: Program) -> str | None:
    launches = count_launches(krn, program.source) if program.other_orders else 0
    for source in program.other_orders:
        if (count := count_launches(krn, source)) != launches:
            return f"launches differ: {count} in the first order below, and {launches} in the second\n{source}"
    return None


class Trial:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.runner = Runner(options.library, options.patience)
        self.calls: Counter[str] = Counter()
        self.refused: set[str] = set()
        self.known: tuple[Program, list[Outcome]] | None = None

    def generate(self, choices: Choices) -> Program:
        return GENERATORS[self.options.kind](choices, self.options.points)

    def settings(self, seed: int) -> list[Setting]:
        names: list[str] = self.options.device
        if self.options.kind == "portable":
            return portable.settings(names, seed)
        if self.options.kind in ("windows", "stencils", "products", "chains", "scatters", "orders", "lengths", "points"):
            return [Setting(name) for name in names]
        if self.options.kind == "gradients":  # The optimiser doubles the time, and runs after the differentiation.
            return [Setting(name, optimise=name != "cpu" or seed % 8 == 0) for name in names]
        if self.options.kind in ("overlaps", "checks", "sums", "reductions", "steps", "swaps"):
            return [Setting(name) for name in names] + [Setting(name, False) for name in names if name == "cpu"]
        if self.options.kind == "arrays":
            unfused = [Setting(name, False, name != "cpu" and seed % 8 == 0) for name in names]
            return [Setting(name) for name in names] + [one for one in unfused if one.device == "cpu" or seed % 4 == 0]
        return [Setting(name, subgroup_size=self.options.subgroup_size or [8, 16, 32, 64][seed % 4]) for name in names]

    def wanted(self, program: Program, setting: Setting) -> list[Outcome]:
        if self.known is None or self.known[0] is not program:
            given: list[Outcome] = [call.expected for call in program.calls if call.expected is not None]
            self.known = program, given or self.runner.run(program, Setting("cpu", False, False, setting.subgroup_size))
            self.calls.update("failed a check" if isinstance(one, str) else "gave results" for one in self.known[1])
        return self.known[1]

    def run_within_stack(self, program: Program, setting: Setting) -> list[Outcome]:
        """Unoptimised code may be refused for its stack, and is then optimised."""
        outcomes = self.runner.run(program, setting)
        if not setting.optimise and any("bytes of stack" in each for each in outcomes):
            return self.runner.run(program, replace(setting, optimise=True))
        return outcomes

    def gradient_fault(self, program: Program, setting: Setting) -> str | None:
        outcomes = self.run_within_stack(program, setting)
        results = [each for each in outcomes if not isinstance(each, str)]
        for failure in (each for each in outcomes if isinstance(each, str)):
            if not (LOCATED.match(failure) and "`no_grad`" in failure or LIMIT_OF_DEVICE.match(failure)):
                return failure
            self.refused.add(program.source)
            self.calls["were refused: " + failure.splitlines()[0].partition("error: ")[2]] += 1
            return None
        try:
            found = gradients.judge(program, results)
        except gradients.Undecided:
            self.calls["met a kink or an overflow"] += 1
            return None
        self.calls["gave results"] += 1
        return found and f"{found}\n{describe(program.calls[1])}"

    def portable_fault(self, program: Program, setting: Setting) -> str | None:
        """The first device to run a program decides its bits."""
        outcomes = self.run_within_stack(program, setting)
        if self.known is None or self.known[0] is not program:
            first = self.settings(0)[0]
            self.known = program, outcomes if setting == first else self.runner.run(program, first)
            self.calls["gave results"] += len(outcomes)
        return portable.judge(program, outcomes, self.known[1][0], setting)

    def fault(self, program: Program, setting: Setting) -> str | None:
        if self.options.kind == "portable":
            return self.portable_fault(program, setting)
        if self.options.kind == "gradients":
            return self.gradient_fault(program, setting)
        for call, right, got in zip(program.calls, self.wanted(program, setting), self.runner.run(program, setting)):
            if isinstance(got, str) and LIMIT_OF_DEVICE.match(got):
                self.refused.add(program.source)
                continue
            if program.may_be_refused and isinstance(got, str) and LOCATED.match(got) and not FAILED_CHECK.search(got):
                self.refused.add(program.source)
                continue
            if isinstance(call.expected, str):
                found = misjudged(got, call.expected)
            else:  # NumPy has its own rules for the sign of a zero.
                found = difference(got, right, signed_zeros=call.expected is None)
            if found is not None:
                return f"{found}\n{describe(call)}"
        return order_matters(self.options.krn, program)

    def report(self, choices: Choices, setting: Setting, fault: str) -> None:
        def kind(text: str) -> str:
            return re.sub(r"\d+", "", text.split("error: ")[-1])[:12]

        smallest = self.generate(Choices(choices.seed, choices.made)), fault
        tried = set()

        def attempt(script: Tree) -> Tree | None:
            nonlocal smallest
            replay = Choices(choices.seed, script)
            program = self.generate(replay)
            if (key := program.source + describe(program.calls[0])) in tried:
                return None
            tried.add(key)
            if (found := self.fault(program, setting)) is None or kind(found) != kind(fault):
                return None
            smallest = program, found
            return replay.made

        deadline = time.monotonic() + self.options.shrink
        shrink(choices.made, attempt, lambda: time.monotonic() < deadline)
        source = smallest[0].source
        print(f"seed {choices.seed} on {setting}: {smallest[1]}\n{source[source.index('kernel main') :]}", flush=True)

    def agrees(self, seed: int) -> bool:
        choices = Choices(seed)
        program = self.generate(choices)
        for setting in self.settings(seed):
            if (fault := self.fault(program, setting)) is not None:
                self.report(choices, setting, fault)
                return False
        if self.options.digests and self.known is not None:
            print(seed, portable.digest(program.calls[0], self.known[1][0]), flush=True)
        return True


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=GENERATORS)
    parser.add_argument("--krn", default="build/bin/krn", help="the command, with its libraries in ../lib")
    parser.add_argument("--device", default="cpu", type=lambda text: text.split(","), help="one, or several: cpu,hsa")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument("--shrink", type=float, default=30, help="seconds to spend on shrinking each fault")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a program has hung")
    parser.add_argument("--points", type=int, default=300_000, help="the most points in one statement")
    parser.add_argument("--subgroup-size", type=int, help="by default the device's, and each in turn on the CPU")
    parser.add_argument("--digests", action="store_true", help="print one for each result, to compare with another machine")
    parser.add_argument("--print", action="store_true", help="print the programs, and run nothing")
    options = parser.parse_args()
    options.library = Path(shutil.which(options.krn) or options.krn).resolve().parents[1] / "lib" / "libkrn_jit.so"
    if not options.print and not options.library.exists():
        parser.error(f"there is no {options.library}: give --krn")
    for name in options.device:
        sizes = {"cuda": 32, "hsa": 64, "ze": 16, "wgpu": 8}
        options.subgroup_size = options.subgroup_size or sizes.get(name.split(":")[0])
    return options


def main() -> int:
    options = parse_options()
    seeds = range(options.first, options.first + options.count)
    if options.print:
        print(*(GENERATORS[options.kind](Choices(seed), options.points).source for seed in seeds), sep="\n")
        return 0
    trial, started = Trial(options), time.monotonic()
    verdicts = []
    for seed in seeds:
        if time.monotonic() - started > options.seconds:
            break
        verdicts.append(trial.agrees(seed))
    calls = ", ".join(f"{count} calls {ending}" for ending, count in trial.calls.items())
    calls += f", but {len(trial.refused)} programs were refused" * bool(trial.refused)
    print(f"{sum(verdicts)} of {len(verdicts)} programs agree on {' and '.join(options.device)} ({calls})")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
