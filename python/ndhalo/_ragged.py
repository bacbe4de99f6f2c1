"""Lists of different lengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Ragged:
    """A list of lists in compressed rows: the neighbours of each vertex, the nodes of each cell.

    List `i` is `values[offsets[i]:offsets[i + 1]]`, as in a SciPy CSR matrix.
    """

    offsets: NDArray[np.integer[Any]]
    values: NDArray[Any]

    @property
    def lengths(self) -> NDArray[np.integer[Any]]:
        """The length of each list."""
        return np.diff(self.offsets)

    @property
    def rows(self) -> NDArray[np.intp]:
        """For each of the `values`, the number of its list."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> NDArray[Any]:
        number = range(len(self))[number]
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:end] for start, end in pairwise(self.offsets))

    def tolist(self) -> list[list[Any]]:
        """The lists, as Python's own."""
        return [values.tolist() for values in self]
