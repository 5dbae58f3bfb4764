"""The decisions that make one program, and a shrinker that works on them.

A generator asks for every decision, and lists the simplest alternative first. Any tree of decisions then gives a
well-typed program, so the shrinker needs to know nothing of the language.
"""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Tree:
    draws: list[int] = field(default_factory=list)
    parts: list["Tree"] = field(default_factory=list)

    def nodes(self) -> Iterator["Tree"]:
        level = [self]
        while level:
            yield from level
            level = [part for node in level for part in node.parts]

    def weight(self) -> int:
        return sum(1 + sum(draw != 0 for draw in node.draws) for node in self.nodes())


class Choices:
    """Draws at random, or else repeats `script`, with 0 for whatever that lacks."""

    def __init__(self, seed: int, script: Tree | None = None) -> None:
        self.seed = seed
        self.made = Tree()
        self._random = random.Random(seed)
        self._script = script

    def below(self, count: int) -> int:
        return self._draw(count, lambda: self._random.randrange(count))

    def chance(self, probability: float) -> bool:
        return self._draw(2, lambda: int(self._random.random() < probability)) == 1

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    @contextmanager
    def part(self) -> Iterator[None]:
        """The decisions made within are simplified together, and do not shift those that follow."""
        made, script = self.made, self._script
        if script is not None:
            self._script = script.parts[len(made.parts)] if len(made.parts) < len(script.parts) else Tree()
        self.made = Tree()
        made.parts.append(self.made)
        try:
            yield
        finally:
            self.made, self._script = made, script

    def _draw(self, count: int, fresh: Callable[[], int]) -> int:
        at = len(self.made.draws)
        if self._script is None:
            value = fresh()
        else:
            value = self._script.draws[at] % count if at < len(self._script.draws) else 0
        self.made.draws.append(value)
        return value


def _simplifications(node: Tree, finely: bool) -> Iterator[Tree]:
    if any(any(inner.draws) for inner in node.nodes()):
        yield Tree()
    if finely:
        yield from node.parts
        for at, draw in enumerate(node.draws):
            if draw != 0:
                yield Tree([*node.draws[:at], 0, *node.draws[at + 1 :]], node.parts)


def shrink(tree: Tree, attempt: Callable[[Tree], Tree | None], in_time: Callable[[], bool]) -> Tree:
    """`attempt` gives the decisions that a script led to, if that program still fails."""
    for finely in (False, False, True, True):
        position = 1
        while position < len(nodes := list(tree.nodes())) and in_time():
            for simpler in _simplifications(nodes[position], finely):
                script = copy.deepcopy(tree)
                changed = list(script.nodes())[position]
                changed.draws, changed.parts = simpler.draws, simpler.parts
                if in_time() and (made := attempt(script)) and made.weight() < tree.weight():
                    tree = made
                    break
            else:
                position += 1
    return tree
