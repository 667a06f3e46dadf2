"""The mathematics of the decomposition, free of SB3.

The training code imports this package for the differentials and the gate, so the exact solver, and SciPy with it,
is loaded on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
