"""Plainly written kernels, beside the fastest of eager PyTorch, torch.compile and any other form that a workload names.

A workload is a function in plain/ whose docstring is the source of a kernel `k`, which takes the inputs and then arrays
for the peer's results. It gives `inputs` and `peer`, and may give `target`, `tolerance`, `others` and `compile`.
"""
import importlib
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from results import BENCHMARKS, Benchmark, Error, Result

TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 3e-3, torch.float64: 1e-9}
USUAL_TARGET = 0.9


def error_of(found: Any, wanted: Any, tolerance: float | None) -> Error:
    if not wanted.is_floating_point() and not wanted.is_complex():
        return Error(float((found != wanted).float().mean()), tolerance or 0)
    limit = float(tolerance or TOLERANCES.get(wanted.dtype) or 1e-4)
    if wanted.element_size() < 4:
        found, wanted = found.float(), wanted.float()
    return Error(float((found - wanted).norm() / wanted.norm()), limit)


def measure(name: str, workload: Callable[..., dict[str, Any]], gpu: Any) -> Iterator[Result]:
    import krn

    work = workload(lambda full, toy=0: full)
    inputs, peer = work["inputs"], work["peer"]
    wanted = peer(*inputs)
    wanted = list(wanted) if isinstance(wanted, (tuple, list)) else [wanted]
    outputs = [torch.full(each.shape, 77, dtype=each.dtype) for each in wanted]
    ours = partial(krn.jit(workload.__doc__ or "").k, *inputs, *outputs)
    ours()
    krn.synchronize()
    errors = [error_of(*pair, work.get("tolerance")) for pair in zip(outputs, wanted)]
    worst = next((each for each in errors if not each.size <= each.limit), errors[0])
    forms = {"PyTorch": peer, **work.get("others", {})}
    if work.get("compile", True):
        forms["torch.compile"] = torch.compile(peer, dynamic=False)
    peers = {label: partial(form, *inputs) for label, form in forms.items()}
    for action in peers.values():
        action()
    yield gpu.race(name, ours, peers, work.get("target", USUAL_TARGET), worst, "plain code")


for path in sorted(Path(__file__).with_name("plain").glob("*.py")):
    for label, function in vars(importlib.import_module(f"plain.{path.stem}")).items():
        if "kernel k" in (getattr(function, "__doc__", None) or ""):
            BENCHMARKS.append(Benchmark("plain", label, partial(measure, label, function)))
