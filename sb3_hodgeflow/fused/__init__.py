"""The compiled CPU update for MLP policies.

``adapter`` lends a model's memory to the kernels in ``update``, ``mlp`` and ``features``, which see arrays only.
``support`` lists the models that they reproduce. Numba is imported when a model first learns.
"""

import pkgutil

__all__ = ["FusedQLearner"]


def __getattr__(name: str) -> type:
    if name == "FusedQLearner":  # A released alias of the base of DoubleDQN and DuelingDQN.
        return pkgutil.resolve_name("sb3_hodgeflow.baselines.algorithms:HuberDQN")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
