#!/usr/bin/env python3
"""Compares the plan of each kernel in this folder with the .plan file beside it, and some calls' plans with sized.plan.

Every schedule gives the same results, so only this test notices when a kernel loses its own.
"""

import argparse
import difflib
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
TARGETS = "sm_90,gfx942,cpu-v3"
SIZED = [
    "product.krn m=1 n=4096 k=4096",
    "product.krn m=4096 n=4096 k=4096",
    "long_window.krn m=2000 k=1000 n=1024",
    "rows.krn m=4096 n=1000",
    "rows.krn m=2 n=10000000",
]
QUOTED_SOURCE = re.compile(r"(\s+(\S+\.krn):\d+): .*\n")


def plan_of(krn: Path, source: str, *sizes: str) -> str:
    """Cites the kernel's lines by number. The library's lines and the host's checks are no part of a schedule."""
    command = [str(krn), "inspect", source, *sizes, "--emit", "plan", "--target", TARGETS]
    printed = subprocess.run(command, cwd=FOLDER, stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = []
    for line in printed.splitlines(keepends=True):
        if line.lstrip().startswith("check "):
            continue
        if not (quoted := QUOTED_SOURCE.fullmatch(line)):
            lines.append(line)
        elif quoted[2] == source:
            lines.append(quoted[1] + "\n")
    return "".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--krn", default="build/bin/krn", type=Path)
    parser.add_argument("--update", action="store_true", help="rewrite the expected plans")
    options = parser.parse_args()
    krn, sources, changed = options.krn.resolve(), sorted(FOLDER.glob("*.krn")), 0
    plans = {source.with_suffix(".plan"): plan_of(krn, source.name) for source in sources}
    plans[FOLDER / "sized.plan"] = "\n".join(f"$ {call}\n{plan_of(krn, *call.split())}" for call in SIZED)
    for file, plan in plans.items():
        expected = file.read_text() if file.exists() else ""
        if plan == expected:
            continue
        changed += 1
        sys.stdout.writelines(difflib.unified_diff(expected.splitlines(True), plan.splitlines(True), file.name, "now"))
        if options.update:
            file.write_text(plan)
    advice = "; if that is meant, run tests/plans/run.py --update" * (changed > 0 and not options.update)
    print(f"{changed} of {len(plans)} plans changed{advice}")
    return int(not sources or (changed > 0 and not options.update))


if __name__ == "__main__":
    sys.exit(main())
