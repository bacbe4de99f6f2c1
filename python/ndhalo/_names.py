"""The names that arguments take, for type annotations."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

Op: TypeAlias = Literal["plus", "max", "min", "multiplies", "second"] | Callable[[Any, Any], Any]

Boundary: TypeAlias = Literal[
    "periodic", "open", "constant", "edge", "reflect", "symmetric", "anti_reflect", "anti_symmetric"
]
