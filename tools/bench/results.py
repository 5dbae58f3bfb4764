"""The list of benchmarks, and what they report.

To add some, write a file group_NAME.py of functions marked `@benchmark`, which take a `gpu.Gpu` and yield results.
"""
import statistics
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator


@dataclass
class Error:
    size: float
    limit: float = 0


@dataclass
class Result:
    name: str
    krn_ms: float = 0
    peers_ms: dict[str, float] = field(default_factory=dict)
    target: float | None = None
    """The least ratio that is good enough."""
    error: Error | None = None
    family: str = ""
    """The table gives the geometric mean of a family's ratios."""
    failure: str = ""

    @property
    def peer(self) -> str:
        return min(self.peers_ms, key=self.peers_ms.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers_ms[self.peer] / self.krn_ms

    @property
    def is_right(self) -> bool:
        return not self.failure and (self.error is None or self.error.size <= self.error.limit)


Run = Callable[[Any], Iterator[Result]]


@dataclass
class Benchmark:
    group: str
    name: str
    run: Run


BENCHMARKS: list[Benchmark] = []
FAMILY_TARGETS: dict[str, float] = {}


def benchmark(run: Run) -> Run:
    BENCHMARKS.append(Benchmark(run.__module__.removeprefix("group_"), run.__name__, run))
    return run


def verdict(ratio: float, target: float | None) -> str:
    if target is None:
        return f"{ratio:7.3f}{'':12}"
    return f"{ratio:7.3f} {target:6.2f} {'ok' if ratio >= target else 'MISS':4}"


def row(result: Result) -> str:
    if result.failure:
        return f"{result.name:44} FAILED {' '.join(result.failure.split())[:200]}"
    error = "" if result.error is None else f"{result.error.size:.1e}"
    return (f"{result.name:44} {result.krn_ms:9.4g} {result.peers_ms[result.peer]:9.4g} "
            f"{verdict(result.ratio, result.target)} {error:7} {result.peer}{'' if result.is_right else '  WRONG RESULT'}")


def table(results: list[Result]) -> str:
    lines = [f"{'':44} {'krn ms':>9} {'peer ms':>9} {'ratio':>7} {'target':11} {'error':7} best peer", *map(row, results)]
    for family in sorted({result.family for result in results} - {""}):
        ratios = [result.ratio for result in results if result.family == family and result.is_right]
        if ratios:
            name = f"{family}, geometric mean of {len(ratios)}"
            lines.append(f"{name:64} {verdict(statistics.geometric_mean(ratios), FAMILY_TARGETS.get(family))}")
    return "\n".join(line.rstrip() for line in lines)
