#!/usr/bin/env python3
"""Checks which layer includes which, and that only the targets and the drivers name a family of targets."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What each folder may include beside itself. A layer also gets all that those in this table may include.
USES = {
    "runtime/abi/": ["krn/error.hpp"],
    "dsl/": ["runtime/abi/"],
    "compiler/ir/": ["runtime/abi/"],
    "compiler/array/": ["compiler/ir/"],
    "compiler/lower/": ["compiler/array/", "dsl/"],
    "compiler/schedule/": ["compiler/array/"],
    "compiler/plan/": ["compiler/schedule/"],
    "compiler/passes/": ["compiler/lower/", "compiler/plan/"],
    "compiler/codegen/": ["compiler/ir/", "llvm/", "llvm-c/", "lld/"],
    "compiler/targets/": ["compiler/codegen/"],
    "compiler/jit/": ["compiler/passes/", "compiler/codegen/", "runtime/", "tools/lsp/lsp.hpp"],
    "runtime/drivers/": ["runtime/abi/"],
    "runtime/include/": ["krn/"],
    "runtime/": ["krn/"],
    "tools/krn/": ["krn/"],
    "tools/lsp/": ["dsl/", "krn/", "llvm/Support/"],
    "tools/python/": ["krn/krn.h", "runtime/api/dlpack.hpp"],
}
INCLUDE = re.compile(r'#include (?:"([^"]+/[^"]+)"|<((?:krn|llvm|llvm-c|lld)/[^>]+)>)')

# `cpu` is not among these, since it is also the public name of the host's device.
FAMILY = re.compile(r"nvptx|amdg(pu|cn)|(?<!krn-)spirv|wgsl|\bsm_\d|\bgfx|\.(ptx|hsaco|spv)\b|ocml|cpu_(traits|family)"
                    r"|Family::Cpu|runtime/abi/targets/|runtime/drivers/\w+/", re.IGNORECASE)
MAY_NAME_FAMILIES = ("compiler/targets/", "runtime/abi/targets/", "runtime/drivers/")


def reach(layer):
    return {layer}.union(*(reach(used) for used in USES.get(layer, [])))


def faults_in(name, text):
    layer = max((folder for folder in USES if name.startswith(folder)), key=len, default=None)
    if layer is None:
        yield 1, "this folder is in no layer of tests/layers.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        included = INCLUDE.match(line)
        if included and not (included[1] or included[2]).startswith(tuple(reach(layer))):
            yield number, f"{layer} may not include {included[1] or included[2]}"
        named = FAMILY.search(re.sub(r"(^|\s)//.*|/\*.*?\*/", "", line))
        if named and not name.startswith(MAY_NAME_FAMILIES):
            yield number, f"`{named[0]}` names a family of targets; ask abi::Traits, codegen::Family or the driver"


def main():
    for name, line in [("dsl/a.cpp", "#include <llvm/IR/Module.h>"), ("compiler/ir/a.cpp", '#include "dsl/checked.hpp"'),
                       ("compiler/passes/a.cpp", "if (family == Family::Spirv)"), ("compiler/new/a.cpp", "")]:
        assert list(faults_in(name, line)), f"the check misses `{line}` in {name}"
    folders = ["dsl", "compiler", "runtime", "tools/krn", "tools/lsp", "tools/python"]
    sources = sorted(path for folder in folders for path in (ROOT / folder).rglob("*")
                     if path.suffix in (".cpp", ".hpp", ".h", ".def"))
    faults = [f"{name}:{number}: error: {fault}" for path in sources for name in [str(path.relative_to(ROOT))]
              for number, fault in faults_in(name, path.read_text(encoding="utf-8"))]
    print(*faults, f"{len(sources)} files, {len(faults)} faults", sep="\n")
    return 1 if faults or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
