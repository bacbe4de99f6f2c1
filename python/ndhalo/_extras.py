"""Optional dependencies."""

import importlib
from types import ModuleType

from ._errors import Error


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise Error(
            f'this needs {module}; install it with `pip install "ndhalo[{extra}]"`', "launch"
        ) from cause
