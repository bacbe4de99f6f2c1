"""The patterns that are timed. Each is for two ranks, and the same on both."""

import mmap
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

HUGE_PAGE = 2 << 20


@dataclass
class Case:
    """Ghost `ghosts[k]` shows cell `sources[k]`: the peer's if `is_remote[k]`, or else our own."""

    name: str
    shape: tuple[int, ...]
    ghosts: Array
    sources: Array
    is_remote: Array
    reduces: bool = False

    @property
    def is_box(self) -> bool:
        return len(self.shape) == 3

    def allocate(self) -> Array:
        size = int(np.prod(self.shape))
        memory = mmap.mmap(-1, 8 * size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        skipped = -np.frombuffer(memory, "u1").ctypes.data % HUGE_PAGE
        return np.frombuffer(memory, "f8", size, skipped).reshape(self.shape)


def box(n: int) -> Case:
    """A periodic block of n³ cells a rank, with faces, edges and corners one cell deep."""
    cell = np.arange((n + 2) ** 3).reshape((n + 2,) * 3)
    shown = np.pad(cell[1:-1, 1:-1, 1:-1], 1, "wrap")
    is_ghost = shown != cell
    is_remote = np.zeros(cell.shape, bool)
    is_remote[[0, -1]] = True
    return Case(f"box {n}", cell.shape, cell[is_ghost], shown[is_ghost], is_remote[is_ghost])


def index(n: int, percent: int, reduces: bool = False) -> Case:
    """A random share of n cells, in order, into contiguous ghosts."""
    sources = np.flatnonzero(np.random.default_rng(7).integers(0, 100, n) < percent)
    ghosts = n + np.arange(len(sources))
    name = f"index {n} {percent}" + " reduce" * reduces
    return Case(name, (n + len(sources),), ghosts, sources, np.ones(len(ghosts), bool), reduces)


def all_cases(seed: int | None) -> list[Case]:
    """With a seed, each case's bytes are scaled by a random factor from 0.5 to 2."""
    rng = random.Random(seed)

    def scaled(size: int, power: float) -> int:
        return size if seed is None else round(size * 2 ** (rng.uniform(-1, 1) * power))

    return [
        *(box(scaled(n, 0.5)) for n in (8, 32, 128)),
        index(scaled(10_000, 1), 10),
        index(scaled(1_000_000, 1), 5),
        index(scaled(1_000_000, 1), 5, reduces=True),
    ]
