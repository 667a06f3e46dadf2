"""Tell whether a task needs memory (``diagnose``), and log the Hodge norms of any SB3 algorithm.

Names load on first use, so that a training process with ``ResidualCallback`` holds no analysis code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
