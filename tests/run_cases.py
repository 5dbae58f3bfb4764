#!/usr/bin/env python3
"""Runs the cases that .krn files hold in their comments, through the `krn` command.

A case takes two lines. The first is `//! run ARGUMENTS`, or `//! big ARGUMENTS` if it needs gigabytes. The second is
  //! want JSON             the results named there, exactly
  //! near JSON             the same, to a relative 1e-5
  //! fail WORD... @MARK... status 1, with each word in the message, which cites each line that ends in `// @MARK`

With --target nothing runs: each case that should succeed is compiled, and the vendor's checker reads the result.
"""

import argparse
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SKIPPED = 77
ASSEMBLED: set[int] = set()
REFUSED: list["Case"] = []
TOLERANCE = {"want": 0.0, "near": 1e-5}


class Mismatch(Exception):
    pass


@dataclass
class Case:
    path: Path
    line: int
    big: bool
    arguments: list[str]
    verdict: str
    expected: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {shlex.join(self.arguments)[:100]}"


def read_cases(path: Path) -> list[Case]:
    lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
    directives = [(number, *text[4:].partition(" ")[::2]) for number, text in lines if text.startswith("//! ")]
    cases = []
    for at in range(0, len(directives), 2):
        number, verb, arguments = directives[at]
        _, verdict, expected = directives[at + 1] if at + 1 < len(directives) else (0, "", "")
        if verb not in ("run", "big") or verdict not in ("want", "near", "fail"):
            sys.exit(f"{path}:{number}: a case is a `run` or `big` line and then a `want`, `near` or `fail` line")
        cases.append(Case(path, number, verb == "big", shlex.split(arguments), verdict, expected))
    return cases


def compare(got: object, wanted: object, tolerance: float, place: str) -> None:
    if isinstance(wanted, dict) and isinstance(got, dict):
        for name, value in wanted.items():
            compare(got.get(name), value, tolerance, f"{place}.{name}" if place else name)
    elif isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
        for index, value in enumerate(wanted):
            compare(got[index], value, tolerance, f"{place}[{index}]")
    elif not equal(got, wanted, tolerance):
        raise Mismatch(f"{place} is {json.dumps(got)[:200]}, not {json.dumps(wanted)[:200]}")


def equal(got: object, wanted: object, tolerance: float) -> bool:
    if isinstance(got, bool) != isinstance(wanted, bool):
        return False
    if tolerance and isinstance(got, (int, float)) and isinstance(wanted, (int, float)):
        return math.isclose(got, wanted, rel_tol=tolerance, abs_tol=tolerance / 100)
    return got == wanted


def check_message(case: Case, message: str) -> None:
    source = case.path.read_text(encoding="utf-8").splitlines()
    # Only the compiler's own words count, not the source that it quotes or the file's name.
    prose = re.sub(r"(?m)^ *\d* \|.*$|\S*\.krn[:\d]*", "", message)
    for word in case.expected.split():
        if word.startswith("@"):
            marked = [number for number, text in enumerate(source, 1) if text.endswith(f"// {word}")]
            if not marked or f"{case.path.name}:{marked[0]}:" not in message:
                raise Mismatch(f"the message does not cite the line marked {word}:\n{message}")
        elif not re.search(r"(?<!\w)" + re.escape(word), prose, re.IGNORECASE):
            raise Mismatch(f"the message does not say {word!r}:\n{message}")


def execute(command: list[str], status: int, timeout: float) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Mismatch(str(error)) from error
    if done.returncode != status:
        raise Mismatch(f"{Path(command[0]).name} gave status {done.returncode}, not {status}:\n{done.stderr[:1500]}")
    return done


def added_flags(case: Case, options: argparse.Namespace) -> list[str]:
    """A case that sets a flag itself keeps its own value."""
    own = {word.partition("=")[0] for word in case.arguments}
    return [flag for flag in options.flags if flag.partition("=")[0] not in own]


def run_case(case: Case, options: argparse.Namespace) -> None:
    command = [options.krn, "run", str(case.path), *case.arguments, "--device", options.device, "--json"]
    done = execute(command + added_flags(case, options), 1 if case.verdict == "fail" else 0, options.timeout)
    if case.verdict == "fail":
        check_message(case, done.stderr)
        return
    try:
        got = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError) as error:
        raise Mismatch(f"the output does not end in JSON: {done.stdout[-200:]!r}") from error
    compare(got, json.loads(case.expected), TOLERANCE[case.verdict], "")


# Many cases share a kernel, and Intel's compiler is slow.
compiled_for_intel: set[bytes] = set()


def compile_for_intel(code: str, folder: str, timeout: float) -> None:
    module = Path(code).read_bytes()
    if module in compiled_for_intel or not shutil.which("ocloc"):
        return
    compiled_for_intel.add(module)
    uses_f64 = "OpCapability Float64" in execute(["spirv-dis", code], 0, timeout).stdout
    for chip in ["pvc"] if uses_f64 else ["pvc", "dg2"]:
        execute(["ocloc", "compile", "-spirv_input", "-file", code, "-device", chip, "-out_dir", folder], 0, timeout)


def compile_case(case: Case, options: argparse.Namespace) -> None:
    target = options.target
    ending = {"sm_": "ptx", "gfx": "hsaco", "spi": "spv", "ope": "spv", "wgs": "wgsl", "cpu": "so"}[target[:3]]
    with tempfile.TemporaryDirectory() as folder:
        code = f"{folder}/case.{ending}"
        command = [options.krn, "compile", str(case.path), *case.arguments, "--target", target, "-o", code]
        execute(command + added_flags(case, options), 0, options.timeout)
        ptxas = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
        if ending == "ptx" and ptxas:
            # A kernel's cases mostly differ only in their values.
            if (digest := hash(Path(code).read_bytes())) in ASSEMBLED:
                return
            ASSEMBLED.add(digest)
            named = re.search(r"(?m)^\.target (\w+)", Path(code).read_text(encoding="utf-8"))
            execute([ptxas, "-O0", "-arch", named[1] if named else target, code, "-o", code + ".o"], 0, options.timeout)
        elif ending == "spv":
            execute(["spirv-val", code], 0, options.timeout)
            if target == "spirv":
                compile_for_intel(code, folder, options.timeout)
        elif ending == "wgsl":
            execute([str(Path(__file__).parent / "simulators/wgpu/dawn"), code], 0, options.timeout)
        elif ending != "ptx" and Path(code).read_bytes()[:4] != b"\x7fELF":
            raise Mismatch("the result is not an ELF file")


def passes(case: Case, options: argparse.Namespace) -> bool:
    try:
        (compile_case if options.target else run_case)(case, options)
    except Mismatch as mismatch:
        if options.may_refuse and re.search(rf"error: .*({options.may_refuse})", str(mismatch)):
            REFUSED.append(case)
            return True
        print(f"FAIL {case}\n    " + str(mismatch).rstrip().replace("\n", "\n    ") + "\n", end="", flush=True)
        return False
    return True


def why_absent(options: argparse.Namespace) -> str:
    done = subprocess.run([options.krn, "devices", options.device], capture_output=True, encoding="utf-8")
    return done.stderr.strip() if done.returncode == 1 else ""


def parse_options() -> argparse.Namespace:
    here = Path(__file__).resolve().parent
    # The source tree has the command in build/bin, and a package in bin.
    built = [path for path in (here.parent / "build/bin/krn", here.parent / "bin/krn") if path.exists()]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[here / "cases"], help="files and folders of cases")
    parser.add_argument("--krn", default=str(built[0]) if built else "krn", help="the command to test")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", help="compile for this target instead of running")
    parser.add_argument("--quick", action="store_true", help="leave out the big cases")
    parser.add_argument("--skip-if-absent", action="store_true", help=f"give status {SKIPPED} with no such device")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for krn, as --flags='--no-fuse'")
    parser.add_argument("--may-refuse", metavar="PATTERN", help="errors that name a limit of the device, and are no fault")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one case")
    parser.add_argument("-k", "--only", default="", help="only cases whose file or arguments match this pattern")
    parser.add_argument("--share", default="0/1", metavar="K/N", help="every Nth case from the Kth, unless KRN_SLOW_TESTS is set")
    parser.add_argument("--always", metavar="PATTERN", help="cases that match this are in every share")
    parser.add_argument("--thin", metavar="PATTERN", help="only a fifth of the cases that match this, unless KRN_SLOW_TESTS is set")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    if options.skip_if_absent and (reason := why_absent(options)):
        print(f"skipped: {reason}")
        return SKIPPED
    files = [file for path in options.paths for file in (sorted(path.rglob("*.krn")) if path.is_dir() else [path])]
    cases = [case for file in files for case in read_cases(file) if re.search(options.only, str(case))]
    if options.target:
        cases = [case for case in cases if case.verdict != "fail" and "--sanitize" not in case.arguments]
    if not os.environ.get("KRN_SLOW_TESTS"):
        if options.thin:
            cases = [case for k, case in enumerate(cases) if k % 5 == 0 or not re.search(options.thin, str(case))]
        first, step = map(int, options.share.split("/"))
        cases = [case for k, case in enumerate(cases)
                 if k % step == first or (options.always and re.search(options.always, str(case)))]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda case: passes(case, options), [case for case in cases if not case.big]))
    # Big cases run alone, so that their memory does not add up.
    results += [passes(case, options) for case in cases if case.big and not options.quick]
    refused = f", {len(REFUSED)} refused" * bool(REFUSED)
    print(f"{results.count(True) - len(REFUSED)} passed, {results.count(False)} failed{refused}")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
