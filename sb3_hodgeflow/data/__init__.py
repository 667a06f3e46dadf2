"""Logs of a plant at work: read from files or recorded from a controller. Neither SB3 nor PyTorch is needed."""

from sb3_hodgeflow.data._log import Log
from sb3_hodgeflow.data._read import read_log
from sb3_hodgeflow.data._record import record

__all__ = ["Log", "read_log", "record"]
