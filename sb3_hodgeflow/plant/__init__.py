"""The user's plant: its named signals, what is wanted of it, and its logs. Neither SB3 nor PyTorch is needed."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from sb3_hodgeflow.plant.log import Log
    from sb3_hodgeflow.plant.objective import Objective
    from sb3_hodgeflow.plant.reading import read_log
    from sb3_hodgeflow.plant.recording import record

__all__ = ["Log", "Objective", "read_log", "record"]
# Training uses small parts of this package, and should not pay 75 MB for pandas.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, [], {"log": ["Log"], "objective": ["Objective"], "reading": ["read_log"], "recording": ["record"]}
)
