"""The Q-network and the potential network. Saved networks record this module's path."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn import policies as dqn
from torch import nn

from sb3_hodgeflow.common.spaces import from_zero, not_finite


def dueling_values(outputs: th.Tensor) -> th.Tensor:
    """Q = V + A − mean A, from a last layer whose first output is V and whose others are A."""
    advantages = outputs[..., 1:]
    return advantages + (outputs[..., :1] - advantages.mean(dim=-1, keepdim=True))


def greedy_indices(q_values: th.Tensor) -> th.Tensor:
    """The best column of each row. An exported graph cannot raise, so it goes without the check."""
    if not (th.jit.is_tracing() or th.compiler.is_compiling()) and not q_values.isfinite().all():
        raise not_finite("Q-value")
    return q_values.argmax(dim=1)


class QNetwork(dqn.QNetwork):
    """SB3's Q-network, with an optional dueling head. Column i belongs to action ``action_space.start + i``."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        dueling: bool = False,
    ) -> None:
        outputs: Any = spaces.Discrete(int(action_space.n) + dueling)
        super().__init__(
            observation_space, outputs, features_extractor, features_dim, net_arch, activation_fn, normalize_images
        )
        self.action_space, self.dueling = action_space, dueling

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        outputs = super().forward(from_zero(obs, self.observation_space))
        return dueling_values(outputs) if self.dueling else outputs

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return greedy_indices(self(observation)) + int(self.action_space.start)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "dueling": self.dueling}


class PotentialNetwork(BaseModel):
    """Maps n observations to the potential u(s), of shape (n, 1)."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self._arguments = {"features_dim": features_dim, "net_arch": net_arch, "activation_fn": activation_fn}
        self.layers = nn.Sequential(*create_mlp(features_dim, 1, net_arch, activation_fn))

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.layers(self.extract_features(from_zero(obs, self.observation_space), self.features_extractor))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        parameters = super()._get_constructor_parameters()
        return {**parameters, **self._arguments, "features_extractor": self.features_extractor}
