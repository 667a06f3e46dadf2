from ._api import diagnose
from ._callback import ResidualCallback
from ._report import Report

__all__ = ["Report", "ResidualCallback", "diagnose"]
