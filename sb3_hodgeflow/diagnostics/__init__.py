"""Tell whether a task needs memory (``diagnose``), and log the Hodge norms of any SB3 algorithm.

Names load on first use, so that a training process with ``ResidualCallback`` holds no analysis code.
"""

from typing import TYPE_CHECKING

from sb3_hodgeflow._lazy import lazy_exports

if TYPE_CHECKING:
    from sb3_hodgeflow.diagnostics._api import diagnose
    from sb3_hodgeflow.diagnostics._callback import ResidualCallback
    from sb3_hodgeflow.diagnostics._report import Report

_HOMES = {"Report": "_report", "ResidualCallback": "_callback", "diagnose": "_api"}

__all__ = ["Report", "ResidualCallback", "diagnose"]

__getattr__, __dir__ = lazy_exports(globals(), _HOMES)
