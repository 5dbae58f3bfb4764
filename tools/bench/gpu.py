"""What a benchmark works with: kernels of both kinds on one stream, checks and timings."""
import ctypes
import statistics
from functools import partial
from pathlib import Path
from typing import Any, Callable

import krn
import torch

import cuda_c
from results import Error, Result

HERE = Path(__file__).resolve().parent
ROUNDS = 11
TURN_MS = 2
HEAD_START_CYCLES = 4_000_000

Action = Callable[[], object]


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def poison(tensor: Any) -> None:
    tensor.fill_(float("nan") if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max - 1)


def distance(found: Any, wanted: Any) -> float:
    """The relative error in the 2-norm, or in the maximum norm if that is more: one wrong element must show."""
    wanted = wanted.double()
    difference = found.double() - wanted
    return float(torch.maximum(difference.norm() / wanted.norm(), difference.abs().max() / wanted.abs().max()))


class Gpu:
    """New tensors are on the GPU unless they say otherwise."""

    def __init__(self, prefix: Path, built: Path) -> None:
        self.prefix, self.built = prefix, built
        torch.set_default_device("cuda")
        stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        torch.ones(1)  # Makes the context current, which the driver's calls need.
        self.stream: int = stream.cuda_stream
        self.head_start = HEAD_START_CYCLES
        self.product: str = torch.cuda.get_device_name()
        self.target = "sm_{}{}".format(*torch.cuda.get_device_capability())

    def reset(self) -> None:
        self.head_start = HEAD_START_CYCLES
        torch.cuda.empty_cache()
        torch.manual_seed(1)

    def kernel(self, source: str, name: str, unchecked: bool = False, **generics: object) -> Callable[..., Action]:
        """The result takes the kernel's arguments, and gives a call to make many times."""
        kernel = krn.jit_file(HERE / source, unchecked=unchecked)[name].with_(**generics)
        return lambda *arguments: partial(kernel, *arguments)

    def cuda_kernel(self, source: str, name: str) -> cuda_c.Kernel:
        return cuda_c.Kernel(cuda_c.binary(self.built, source).read_bytes(), name, self.stream)

    def library_call(self, source: str, name: str, *arguments: Any) -> Action:
        """Of a host function that takes the stream last, and gives CUDA's error code."""
        library = ctypes.CDLL(str(cuda_c.binary(self.built, source)))
        return lambda: cuda_c.checked(library, name, *map(cuda_c.c_value, arguments), ctypes.c_void_p(self.stream))

    def copy(self, moved_bytes: int) -> dict[str, Action]:
        """The peer that reads half of these bytes and writes the other half."""
        source = torch.rand(moved_bytes // 8)
        destination = torch.empty_like(source)
        return {"copy": lambda: destination.copy_(source)}

    def check(self, action: Action, output: Any, wanted: Any, limit: float = 0, start: Any = None) -> Error:
        """Runs the action once. Before that, the output is set to `start`, or else poisoned."""
        if start is None:
            poison(output)
        else:
            output.copy_(start)
        action()
        krn.synchronize()
        return Error(distance(output, wanted), limit)

    def check_peers(self, peers: dict[str, Action], output: Any, wanted: Any, limit: float = 0) -> None:
        for name, peer in peers.items():
            if not (size := self.check(peer, output, wanted, limit).size) <= limit:
                raise RuntimeError(f"the peer {name} is wrong by {size:.1e}")

    def race(self, name: str, ours: Action, peers: dict[str, Action], target: float | None, error: Error,
             family: str = "") -> Result:
        krn_ms, *peers_ms = self.medians([ours, *peers.values()])
        return Result(name, krn_ms, dict(zip(peers, peers_ms)), target, error, family)

    def medians(self, actions: list[Action]) -> list[float]:
        """The milliseconds that each takes on the device, when they take turns."""
        counts = [max(1, min(20, round(TURN_MS / ms))) for ms in self.one_round(actions, [1] * len(actions))]
        rounds = [self.one_round(actions, counts) for _ in range(ROUNDS)]
        return [statistics.median(times) for times in zip(*rounds)]

    def one_round(self, actions: list[Action], counts: list[int]) -> list[float]:
        # While the GPU spins the host gets ahead, so the events do not see the cost of queueing.
        torch.cuda._sleep(self.head_start)
        spans = []
        for action, count in zip(actions, counts):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            action()  # Not timed: it meets the cache as another action left it.
            start.record()
            for _ in range(count):
                action()
            end.record()
            spans.append((start, end, count))
        krn.synchronize()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / count for start, end, count in spans]
