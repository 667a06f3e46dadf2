"""Gradient clipping and Adam over flat arrays, of which the PyTorch optimiser's state is a view."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_hodgeflow.common.spaces import not_finite
from sb3_hodgeflow.fused.mlp import FlatMLP, aligned_zeros, split

# The moments of a dead unit decay into subnormal numbers, which many processors handle a hundred times slower.
# Between two flushes they shrink by 0.9¹⁰⁰, and so stay above that range.
_FLUSH_INTERVAL, _FLUSH_BELOW = 100, 1e-30


class FlatAdam:
    """Takes over the state of ``optimizer``, an Adam over the parameters of ``mlp``, and steps in its place."""

    def __init__(self, mlp: FlatMLP, optimizer: Any) -> None:
        self.optimizer, self._gradient = optimizer, mlp.gradient
        self._moments = aligned_zeros(len(mlp.values)), aligned_zeros(len(mlp.values))
        self._steps = np.zeros(len(mlp.parameters), dtype=np.float32)
        arrays = [split(flat, mlp.parameters) for flat in (mlp.gradient, *self._moments)]
        for index, (parameter, gradient, first, second) in enumerate(zip(mlp.parameters, *arrays, strict=True)):
            step = self._steps[index : index + 1].reshape(())
            state = optimizer.state[parameter]
            for name, view in (("step", step), ("exp_avg", first), ("exp_avg_sq", second)):
                view[...] = np.asarray(state.get(name, 0.0))
                state[name] = th.from_numpy(view)
            parameter.grad = th.from_numpy(gradient)

        self._parameters, self._group, self._state = mlp.parameters, optimizer.param_groups[0], optimizer.state
        self._entries = [optimizer.state[parameter] for parameter in mlp.parameters]
        self._first_moments = [entry["exp_avg"] for entry in self._entries]
        tensors = [[th.from_numpy(flat)] for flat in (mlp.values, mlp.gradient, *self._moments)]
        self._operands = (*tensors, [], [self._entries[0]["step"]])
        self._until_flush = _FLUSH_INTERVAL

    def is_current(self, optimizer: Any) -> bool:
        """Whether ``optimizer`` still is the plain Adam whose state these arrays hold."""
        group = self._group
        if optimizer is not self.optimizer or optimizer.state is not self._state or len(optimizer.param_groups) != 1:
            return False
        if len(self._state) != len(self._entries) or group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            return False
        for parameter, entry, moment in zip(self._parameters, self._entries, self._first_moments, strict=True):
            if not parameter.requires_grad or entry.get("exp_avg") is not moment:
                return False
        return optimizer.param_groups[0] is group

    def step(self, max_grad_norm: float, what: str, timestep: int) -> None:
        gradient, group = self._gradient, self._group
        norm = math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm):
            raise not_finite(f"gradient of the {what}", timestep)
        if norm + 1e-6 > max_grad_norm:
            gradient *= max_grad_norm / (norm + 1e-6)
        self._steps += 1.0
        beta1, beta2 = group["betas"]
        # The kernel behind Adam(fused=True): one pass over the arrays, where NumPy needs ten.
        th._fused_adam_(
            *self._operands,
            lr=float(group["lr"]),
            beta1=beta1,
            beta2=beta2,
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
        self._until_flush -= 1
        if self._until_flush == 0:
            self._until_flush = _FLUSH_INTERVAL
            for moment in self._moments:
                moment[np.abs(moment) < _FLUSH_BELOW] = 0.0
