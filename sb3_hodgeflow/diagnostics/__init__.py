"""Tell whether a task needs memory (``diagnose``), and log the Hodge norms of any SB3 algorithm.

Names load on first use, so that a training process with ``ResidualCallback`` holds no analysis code.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_hodgeflow.diagnostics._api import diagnose
    from sb3_hodgeflow.diagnostics._callback import ResidualCallback
    from sb3_hodgeflow.diagnostics._report import Report

_HOMES = {"Report": "_report", "ResidualCallback": "_callback", "diagnose": "_api"}

__all__ = ["Report", "ResidualCallback", "diagnose"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
