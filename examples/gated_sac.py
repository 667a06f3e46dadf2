"""SB3's SAC with the potential and the gate of HFPS. Run it with ``python examples/gated_sac.py``."""

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.utils import polyak_update

from sb3_hodgeflow import PotentialGate


class GatedSAC(SAC):
    """For vector observations, with a fixed entropy coefficient such as ``ent_coef=0.1``."""

    def _setup_model(self) -> None:
        super()._setup_model()
        potential = th.nn.Sequential(*create_mlp(self.observation_space.shape[0], 1, [64, 64])).to(self.device)
        self.gate = PotentialGate(potential, th.optim.Adam(potential.parameters(), 3e-4))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "gate.network", "gate.optimizer"], tensors

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            before, after = batch.observations.float(), batch.next_observations.float()
            discounts = self.gamma if batch.discounts is None else batch.discounts
            with th.no_grad():
                target = batch.rewards + discounts * (1 - batch.dones) * self.soft_value(self.critic_target, after)
            values = th.cat(self.critic(before, batch.actions), dim=1)

            # The only change to SAC: gate the critics' mean TD error, and move their target by as much as it moved.
            td_error = target - values.detach().mean(dim=1, keepdim=True)
            gated, statistics = self.gate(td_error, before, after, discounts, batch.dones)
            target += gated - td_error

            step(self.critic.optimizer, 0.5 * (values - target).square().mean(dim=0).sum())
            step(self.actor.optimizer, -self.soft_value(self.critic, before).mean())
            polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
            for tag, value in statistics.tags().items():
                self.logger.record_mean(tag, float(value))

    def soft_value(self, critic: th.nn.Module, observations: th.Tensor) -> th.Tensor:
        actions, log_probs = self.actor.action_log_prob(observations)
        return th.minimum(*critic(observations, actions)) - self.ent_coef * log_probs[:, None]


def step(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


if __name__ == "__main__":
    GatedSAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, ent_coef=0.1, verbose=1, seed=0).learn(8000)
