"""What the server in ``forked`` loads before it forks: the libraries, and never this package or RL Zoo."""

import gc
import importlib

gc.disable()
LIBRARIES = """
    stable_baselines3 sb3_contrib torch._dynamo optuna huggingface_sb3 scipy.stats pandas matplotlib.pyplot pytest
"""
for name in LIBRARIES.split():
    importlib.import_module(name)
importlib.import_module("numba").njit(lambda: 0)()  # Numba loads its compiler on first use.
gc.freeze()  # Or each child's first collection would walk, and so copy, all of this.
gc.enable()
