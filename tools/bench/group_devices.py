"""The same kernels on the same GPU, through krn's other back ends and through its CUDA one."""
import os
import statistics
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import krn
import torch

from gpu import HERE, ROUNDS, Action, Gpu, distance
from results import Error, Result, benchmark

CALLS = 20


def stencil(x: Any) -> Any:
    inner = (slice(1, -1),) * 3
    around = sum(x.roll(shift, axis) for shift in (-1, 1) for axis in range(3))
    y = torch.zeros_like(x)
    y[inner] = (x + 0.1 * (around - 6 * x))[inner]
    return y


# A kernel, its input's shape, and what it makes of an output of zeros.
WORK: dict[str, tuple[str, tuple[int, ...], Callable[[Any], Any]]] = {
    "saxpy 2^27": ("saxpy", (2**27,), lambda x: 0.75 * x),
    "sum 2^28": ("total", (2**28,), lambda x: x.sum(dtype=torch.float64)),
    "softmax 32768x4096": ("softmax", (32768, 4096), lambda x: x.softmax(1)),
    "stencil 512^3": ("stencil", (512, 512, 512), stencil),
}


def milliseconds(stream: krn.Stream, call: Action) -> float:
    """By the device's own clock. The first calls let the host get ahead, and meet the GPU as another API left it."""
    for _ in range(3):
        call()
    start = stream.record()
    for _ in range(CALLS):
        call()
    return stream.record().milliseconds_since(start) / CALLS


def medians(timers: Sequence[Callable[[], float]]) -> list[float]:
    """They take turns."""
    return [statistics.median(times) for times in zip(*([timer() for timer in timers] for _ in range(ROUNDS)))]


def beside_cuda(label: str, device: krn.Device, target: float) -> Iterator[Result]:
    module = krn.jit_file(HERE / "kernels/devices.krn")
    for name, (kernel, shape, reference) in WORK.items():
        x = torch.rand(shape)
        wanted, on_host = reference(x), x.cpu().numpy()
        timers, errors = [], []
        for each in (device, krn.device("cuda")):
            stream, y = each.stream(), krn.zeros(tuple(wanted.shape), krn.f32, each)
            call = partial(module[kernel].on(stream), krn.array(on_host, device=each), y)
            call()
            stream.synchronize()
            errors.append(distance(torch.tensor(y.__array__()), wanted))
            timers.append(partial(milliseconds, stream, call))
        torch.cuda.synchronize()
        ours, cuda = medians(timers)
        yield Result(f"{name}, {label}", ours, {"krn on CUDA": cuda}, target, Error(max(errors), 1e-5))


@benchmark
def opencl(gpu: Gpu) -> Iterator[Result]:
    # Containers often have NVIDIA's driver, but not the file that names it.
    vendors = Path(gpu.built, "opencl-vendors")
    vendors.mkdir(exist_ok=True)
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    os.environ["OCL_ICD_VENDORS"] = f"{vendors}/"
    yield from beside_cuda("OpenCL", krn.device("cl"), 0.95)


@benchmark
def webgpu(gpu: Gpu) -> Iterator[Result]:
    yield from beside_cuda("WebGPU", krn.device("wgpu"), 0.8)
