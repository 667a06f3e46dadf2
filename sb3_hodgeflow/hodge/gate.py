"""The gate, which mixes the integrable part of a TD error back into it.

The functions take NumPy arrays or PyTorch tensors alike. Norms are root mean squares.
"""

from typing import Any, NamedTuple

EPSILON = 1e-8
#: Training from a log pulls softmax(SHARPNESS × Q) towards the logged action.
SHARPNESS = 10.0


class Gated(NamedTuple):
    """The effective TD error δ_eff, of shape (n,), and the scalars that are logged as ``hodge/<name>``."""

    td_error: Any
    td_norm: Any
    integrable_norm: Any
    residual_norm: Any
    quality: Any
    effective_weight: Any


def rms(values: Any) -> Any:
    """Root mean square of a vector of shape (n,)."""
    return (values @ values / len(values)) ** 0.5


def gate(td_error: Any, integrable: Any, *, topo_weight: float, gate_power: float, max_rescale: float) -> Gated:
    """Mix ``integrable`` into ``td_error`` as far as it explains it, and restore the norm.

    :param td_error: the clipped TD error δ_clip, shape (n,)
    :param integrable: the clipped differential of the fitted potential δ_int, shape (n,)
    :param topo_weight: the largest weight of the integrable part, λ_max
    :param gate_power: p in λ = λ_max q^p
    :param max_rescale: cap on the factor that restores the norm
    """
    residual = td_error - integrable
    td_norm, residual_norm = rms(td_error), rms(residual)
    quality = 1.0 - _at_most(residual_norm / (td_norm + EPSILON), 1.0)
    weight = topo_weight * quality**gate_power
    mixed = td_error - weight * residual  # λ δ_int + (1 − λ) δ_clip
    scale = _at_most(td_norm / (rms(mixed) + EPSILON), max_rescale)
    return Gated(mixed * scale, td_norm, rms(integrable), residual_norm, quality, weight)


def _at_most(value: Any, cap: float) -> Any:
    # A tensor must not be compared in Python, which would wait for the GPU.
    return value.clamp(max=cap) if hasattr(value, "clamp") else min(value, cap)
