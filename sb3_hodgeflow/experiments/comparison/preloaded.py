"""Importing this module makes a process ready for runs: it has one thread, and has loaded what every run would."""

import gc
import importlib
import os
import signal

import threadpoolctl

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and the command decides.
os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR")})
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1)  # For the libraries that are loaded already.

gc.disable()
training = importlib.import_module(f"{__package__}.training")
training.warm_up()
gc.freeze()  # Or each forked run's first collection would walk, and so copy, all that has been imported.
gc.enable()
