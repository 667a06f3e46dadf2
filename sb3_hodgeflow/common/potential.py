"""What HFPS adds to a TD learner: fit the potential, then gate the TD error."""

from typing import Any

import torch as th
from stable_baselines3.common.utils import update_learning_rate

from sb3_hodgeflow._checks import check_choice, check_count, check_range
from sb3_hodgeflow.common.optimization import GuardedSteps
from sb3_hodgeflow.common.schedules import learning_rate_schedule
from sb3_hodgeflow.common.td_learner import Potentials, Statistics, TDLearner
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS, apply_differential
from sb3_hodgeflow.hodge.gate import gate, rms


class PotentialLearner(TDLearner):
    """Mixin for a TD learner whose policy has ``potential_net`` and ``potential_optimizer``. See ``HFPS``."""

    topo_weight: float
    gate_power: float
    potential_steps: int
    potential_learning_rate: Any
    max_rescale: float
    differential: str

    def _check_hyperparameters(self) -> None:
        super()._check_hyperparameters()
        self.topo_weight = check_range("topo_weight", self.topo_weight, 0, 1)
        self.gate_power = check_range("gate_power", self.gate_power, 0)
        self.potential_steps = check_count("potential_steps", self.potential_steps, 0)
        self.max_rescale = check_range("max_rescale", self.max_rescale, 1)
        check_choice("differential", self.differential, DIFFERENTIALS)

    def _setup_lr_schedule(self) -> None:
        super()._setup_lr_schedule()
        rate = self.potential_learning_rate
        self._potential_schedule = None if rate is None else learning_rate_schedule("potential_learning_rate", rate)

    def _set_learning_rates(self) -> None:
        super()._set_learning_rates()
        schedule = self._potential_schedule or self.lr_schedule
        update_learning_rate(self.policy.potential_optimizer, schedule(self._current_progress_remaining))

    def _steer(
        self, clipped: th.Tensor, potentials: Potentials, discounts: Any, terminated: th.Tensor, steps: GuardedSteps
    ) -> tuple[th.Tensor, Statistics]:
        if self.potential_steps == 0:
            return clipped, {"hodge/td_norm": rms(clipped)}

        def differential() -> th.Tensor:
            return apply_differential(self.differential, *potentials(self.policy.potential_net), discounts, terminated)

        for step in range(self.potential_steps):
            du = differential()
            if step == 0:
                unfitted = du.detach()
            loss = (du - clipped).square().mean()
            steps.step(self.policy.potential_optimizer, loss, "potential network")
        with th.no_grad():
            return self._gate(clipped, differential(), unfitted, loss.detach())

    def _gate(self, clipped: Any, du: Any, unfitted_du: Any, potential_loss: Any) -> tuple[Any, Statistics]:
        """Return δ_eff and the ``hodge/*`` tags, for tensors or NumPy arrays."""
        limit = self.td_clip
        gated = gate(
            clipped,
            du.clip(-limit, limit),
            topo_weight=self.topo_weight,
            gate_power=self.gate_power,
            max_rescale=self.max_rescale,
        )
        return gated.td_error, {
            "hodge/td_norm": gated.td_norm,
            "hodge/integrable_norm": gated.integrable_norm,
            "hodge/residual_norm": gated.residual_norm,
            "hodge/residual_norm_unfitted": rms(clipped - unfitted_du.clip(-limit, limit)),
            "hodge/quality": gated.quality,
            "hodge/effective_weight": gated.effective_weight,
            "hodge/potential_loss": potential_loss,
        }

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_potential_schedule"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "policy.potential_optimizer"], []
