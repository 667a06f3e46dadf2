"""Small networks that are fitted to a log side by side, as one batch of matrices."""

from itertools import pairwise

import numpy as np
import torch as th

_WIDTH, _BATCH, _RATE, _EPOCHS = 64, 128, 1e-2, 25


class Networks:
    """``count`` MLPs with two hidden layers, fitted by Huber regression. The global random state is left alone.

    :param beta: errors beyond this count linearly. A small one fits medians, and a large one means
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, count: int, most_steps: int, beta: float) -> None:
        generator = th.Generator().manual_seed(0)
        x, y = th.tensor(inputs, dtype=th.float32), th.tensor(targets, dtype=th.float32)
        self._layers = [
            [(2 * th.rand(count, rows, m, generator=generator) - 1).div(n**0.5).requires_grad_() for rows in (n, 1)]
            for n, m in pairwise((x.shape[1], _WIDTH, _WIDTH, y.shape[1]))
        ]
        optimizer = th.optim.Adam([part for layer in self._layers for part in layer], fused=True)
        n_steps = min(_EPOCHS * len(x) // _BATCH + 1, most_steps)
        with th.enable_grad():
            for step in range(n_steps):
                rows = th.randint(len(x), (count, _BATCH), generator=generator)
                optimizer.param_groups[0]["lr"] = _RATE * (1 - step / n_steps)
                optimizer.zero_grad()
                th.nn.functional.smooth_l1_loss(self._forward(x[rows], 3), y[rows], beta=beta).backward()
                optimizer.step()

    def _forward(self, values: th.Tensor, depth: int) -> th.Tensor:
        for i, (weights, bias) in enumerate(self._layers[:depth]):
            values = th.baddbmm(bias, values, weights)
            values = th.nn.functional.silu(values) if i < 2 else values
        return values

    def __call__(self, inputs: np.ndarray, hidden: bool = False) -> np.ndarray:
        """Each network's outputs, or its last hidden layer: (count, n, width)."""
        with th.no_grad():
            values = th.tensor(inputs, dtype=th.float32).expand(len(self._layers[0][0]), -1, -1)
            return self._forward(values, 2 if hidden else 3).numpy()
