#!/usr/bin/env python3
"""Runs the chains of forms.krn against f64, on finite and on wild inputs, and checks that each is run as a chain."""

import argparse
import fnmatch
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from forms import FAILURES, FORMS, LONG_PRODUCTS, NOTES, SIZES, documents

SOURCE = Path(__file__).resolve().with_name("forms.krn")
STORED = SOURCE.with_name("stored.krn")
DTYPES = {"bool": "?", "i8": "i1", "i32": "i4", "i64": "i8", "f16": "f2", "bf16": "f4", "f32": "f4", "f64": "f8"}


class Mismatch(Exception):
    pass


def arrays_of(kernel, generics):
    """The element type and the sizes of each array parameter."""
    head = re.search(rf"kernel {kernel}\b[^{{]*", SOURCE.read_text())[0]
    default = re.search(r"T = (\w+)", head)
    found = re.findall(r"(\w+): (?:out |mut )?(\w+)(?:\[(.*?)\])?", head[head.index("(") :])
    return {name: (generics.get("T", default[1]) if kind == "T" else kind, sizes) for name, kind, sizes in found}


class Tester:
    def __init__(self, options):
        sys.path.insert(0, str(Path(shutil.which(options.krn)).resolve().parents[1] / "python"))
        import krn

        self.krn, self.options = krn, options
        self.device = krn.device(options.device)
        self.module = krn.jit_file(SOURCE, device=self.device)

    def upload(self, values, kind):
        data = np.ascontiguousarray(values, DTYPES[kind])
        array = self.krn.empty(np.shape(values), kind, self.device)
        array.frombytes(((data.view("u4") >> 16).astype("u2") if kind == "bf16" else data).tobytes())
        return array

    def call(self, form, generics, given, wanted):
        kinds = {name: kind for name, (kind, _) in arrays_of(form.__name__, generics).items()}
        given = {name: np.full(np.shape(values), 77) for name, values in wanted.items()} | given
        passed = {name: value if np.isscalar(value) else self.upload(value, kinds[name]) for name, value in given.items()}
        types = {name: getattr(self.krn, value) if name == "T" else value for name, value in generics.items()}
        try:
            self.module[form.__name__].with_(**types)(**passed)
        finally:
            self.device.synchronize()
        for name in wanted:
            data = passed[name].tobytes()
            is_brain = kinds[name] == "bf16"
            got = (np.frombuffer(data, "u2").astype("u4") << 16).view("f4") if is_brain else np.frombuffer(data, DTYPES[kinds[name]])
            yield name, got.astype("f8").reshape(np.shape(wanted[name]))

    def plan(self, kernel, settings, source=SOURCE):
        command = [self.options.krn, "inspect", source, kernel, *(f"{name}={value}" for name, value in settings.items())]
        done = subprocess.run([*command, "--target", self.options.plans or "cpu", "--emit", "plan"], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Mismatch(done.stderr)
        return done.stdout.split("\nkernel ")[0]

    def values(self, form, generics, sweeps, error, sizes=None):
        sizes = sizes or SIZES[self.options.sizes]
        for m, n in sizes:
            for wild in [False, True]:
                given, wanted = form(m, n, wild, **generics)
                for name, got in self.call(form, generics, given, wanted):
                    right = np.asarray(wanted[name], "f8")
                    slack = error * np.abs(right[np.isfinite(right)]).max(initial=1)
                    wrong = ~np.isclose(got, right, 0, slack, equal_nan=True)
                    if wrong.any():
                        at = tuple(int(i) for i in np.argwhere(wrong)[0])
                        raise Mismatch(f"{m} x {n}{', wild' * wild}: {wrong.sum()} of {wrong.size} in {name} differ; "
                                       f"at {at}, {got[at]} should be {right[at]}")
        if not self.options.plans:
            return
        given, wanted = form(*sizes[0], False, **generics)
        named = {size: length for name, (_, text) in arrays_of(form.__name__, generics).items()
                 for size, length in zip(text.split(", "), np.shape((wanted | given)[name])) if size.islower()}
        scalars = {name: value for name, value in given.items() if np.isscalar(value)}
        plan = self.plan(form.__name__, generics | named | scalars)
        if len(re.findall(r"^ *call sweep", plan, re.MULTILINE)) != sweeps:
            raise Mismatch(f"it should take {sweeps} sweeps:\n{plan}")

    def failure(self, form, name, at, value, words):
        given, wanted = form(*SIZES["small"][0], False)
        given[name][at] = value
        self.fails(form, given, wanted, words)

    def fails(self, form, given, wanted, words):
        try:
            list(self.call(form, {}, given, wanted))
        except self.krn.Error as error:
            if words in str(error):
                return
            raise
        raise Mismatch("the call should have failed")

    def short_table(self):
        """A check on each score, which is made only once its row is done."""
        given, wanted = documents(*SIZES[self.options.sizes][0], False)
        self.fails(documents, given | dict(bias=given["bias"][:30]), wanted, "is out of range for `bias`, whose size is 30")

    def little_memory(self, kernel, arrays):
        """The scores would take 256 MiB."""
        command = [self.options.krn, "run", SOURCE, kernel, "--device", self.options.device, *arrays]
        done = subprocess.run(command, env=os.environ | {"KRN_MEMORY_LIMIT": "32M"}, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Mismatch(done.stderr)

    def note(self, kernel, words):
        plan = self.plan(kernel, dict(m=20, n=30, d=18), STORED)
        if not re.search(f"note: (not one chain with the product before it: |`sweep` ).*{re.escape(words)}", plan) or "call sweep" in plan:
            raise Mismatch(f"the plan should say why it is no chain:\n{plan}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'plain.*'")
    parser.add_argument("--krn", default="build/bin/krn")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sizes", choices=SIZES, default="medium")
    parser.add_argument("--plans", metavar="TARGET", help="also count each form's sweeps on this target")
    options = parser.parse_args()
    if subprocess.run([options.krn, "devices", options.device], capture_output=True, check=False).returncode != 0:
        print(f"skipped: there is no device {options.device}")
        return 77
    tester = Tester(options)
    tests = {name: partial(tester.values, *row) for name, row in FORMS.items()}
    many = [(4097, 4099) if options.device.startswith("cuda") else (2049, 2051)]
    tests |= {name: partial(tester.values, *row, many) for name, row in LONG_PRODUCTS.items()}
    tests |= {f"failure.{name}": partial(tester.failure, *row) for name, row in FAILURES.items()}
    tests |= {f"note.{name}": partial(tester.note, name, words) for name, words in NOTES.items()}
    tests["failure.table"] = tester.short_table
    tests["little_memory"] = partial(tester.little_memory, "plain", [f"{name}=rand:1x1x8192x32" for name in "qkv"])
    tests["little_memory.fixed"] = partial(tester.little_memory, "fixed", [f"{name}=rand:8192x32" for name in "qk"])
    if unknown := [pattern for pattern in options.patterns if not fnmatch.filter(tests, pattern)]:
        parser.error(f"no test matches {unknown}")
    failed = False
    for name in [name for name in tests if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]:
        start, problem = time.process_time(), ""
        try:
            with np.errstate(all="ignore"):
                tests[name]()
        except (Mismatch, tester.krn.Error) as error:
            failed, problem = True, f"\n  {error}"
        print(f"{'FAIL' if problem else 'PASS'} {name} ({time.process_time() - start:.1f} s){problem}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
