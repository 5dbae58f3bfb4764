"""Writes a fuzzer's first inputs, from the programs in tests/cases and docs/examples.

usage: seeds.py source|bundle KRN FOLDER
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[2]
CORNERS = ROOT / "tests/fuzz/corners.krn"
ITEM = re.compile(r"^(?:@\w+(?:\(\d+\))?\s+)*(?:host |extern )?(kernel|fn|struct|const|import) (\w*)", re.MULTILINE)


def programs() -> Iterator[str]:
    """Each kernel with only the items that it names, since a small input runs faster and mutates better."""
    for path in sorted([*ROOT.glob("tests/cases/**/*.krn"), *ROOT.glob("docs/examples/**/*.krn"), CORNERS]):
        text = re.sub(r" *//.*", "", path.read_text(encoding="utf-8"))
        heads = list(ITEM.finditer(text))
        ends = [head.start() for head in heads[1:]] + [len(text)]
        items = [(head[1], head[2], text[head.start() : end].strip() + "\n") for head, end in zip(heads, ends)]
        for program in [body for kind, _, body in items if kind == "kernel"]:
            for _ in items:
                words = set(re.findall(r"\w+", program))
                program += "".join(body for _, name, body in items if name in words and body not in program)
            yield "".join(body for kind, name, body in items if (kind, name) == ("import", "std")) + program


def main() -> None:
    fuzzer, krn, folder = sys.argv[1:]
    for number, program in enumerate(programs()):
        if len(program) > 2000:
            continue
        if fuzzer == "source":
            Path(folder, f"seed{number}.krn").write_text(f"{program}//{number % 8}", encoding="utf-8")
        elif number % 16 == 0 or "struct " in program or "host fn" in program:
            # A program that is generic, or is meant to be refused, gives no bundle.
            command = [krn, "compile", "-", "--no-optimise", "--target=cpu-v1", "-o", f"{folder}/seed{number}.krnb"]
            subprocess.run(command, input=program.encode(), stderr=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
