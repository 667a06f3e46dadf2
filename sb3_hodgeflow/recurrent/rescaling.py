"""R2D2's invertible value rescaling (Pohlen et al., 2018), which lets one network span very different returns."""

import torch as th

EPSILON = 1e-3


def squash(values: th.Tensor) -> th.Tensor:
    """h(x) = sign(x) (√(|x| + 1) − 1) + ε x."""
    return values.sign() * ((values.abs() + 1).sqrt() - 1) + EPSILON * values


def unsquash(values: th.Tensor) -> th.Tensor:
    """The inverse of :func:`squash`. The usual form of the root loses four digits in float32; this one does not."""
    shifted = values.abs() + 1 + EPSILON
    root = 2 * shifted / ((1 + 4 * EPSILON * shifted).sqrt() + 1)
    return values.sign() * (root.square() - 1)
