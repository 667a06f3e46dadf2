"""The training loop of an algorithm that steps its networks along a clipped TD error."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch as th

from sb3_hodgeflow._checks import check_range
from sb3_hodgeflow.common.off_policy import ReplayAlgorithm
from sb3_hodgeflow.common.optimization import GuardedSteps

#: Values to log from one update, by TensorBoard tag.
Statistics = dict[str, Any]
#: Evaluates a potential network on a minibatch, giving u(s) and u(s′).
Potentials = Callable[[th.nn.Module], tuple[th.Tensor, th.Tensor]]


class TDLearner(ReplayAlgorithm):
    """A subclass implements :meth:`_update`. The first of its ``policy_aliases`` is the base of its policies."""

    policy: Any
    td_clip: float
    max_grad_norm: float

    def _check_hyperparameters(self) -> None:
        super()._check_hyperparameters()
        self.max_grad_norm = check_range("max_grad_norm", self.max_grad_norm, 0, open_low=True)
        self.td_clip = check_range("td_clip", self.td_clip, 0, open_low=True)
        name, base = next(iter(self.policy_aliases.items()))
        if not issubclass(self.policy_class, base):
            raise ValueError(
                f"{type(self).__name__} cannot use {self.policy_class.__name__}: pass a name such as {name!r}, "
                f"or a subclass of {base.__module__}.{base.__name__}"
            )

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Make ``gradient_steps`` updates. The ``hodge/*`` tags are means over the updates since the last log."""
        self._set_learning_rates()
        self._configure_buffer()  # A callback may have changed γ or n.
        logger = self.logger
        for statistics in self._run_updates(int(gradient_steps), int(batch_size or self.batch_size)):
            for tag, value in statistics.items():
                logger.record_mean(tag, value)
            self._n_updates += 1
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _set_learning_rates(self) -> None:
        self._update_learning_rate(self.policy.optimizer)

    def _run_updates(self, gradient_steps: int, batch_size: int) -> list[Statistics]:
        self.policy.set_training_mode(True)
        steps = GuardedSteps(self.max_grad_norm, self.num_timesteps)
        updates = [self._update(batch_size, steps) for _ in range(gradient_steps)]
        steps.finish()
        if not updates:
            return []
        values = th.stack([value.float() for update in updates for value in update.values()])
        rows = values.view(len(updates), -1).tolist()  # One transfer from the device.
        return [dict(zip(updates[0], row, strict=True)) for row in rows]

    @abstractmethod
    def _update(self, batch_size: int, steps: GuardedSteps) -> Statistics:
        """One update with autograd. The values to log are tensors, so that nothing waits for a GPU."""

    def _steer(
        self, clipped: th.Tensor, potentials: Potentials, discounts: Any, terminated: th.Tensor, steps: GuardedSteps
    ) -> tuple[th.Tensor, Statistics]:
        """The TD error to step along, and values to log. Without a potential it is the clipped error."""
        return clipped, {}
