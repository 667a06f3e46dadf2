"""The policy that ``zoo_configs/a2c.yml`` names. SB3 pickles it in an A2C model, so its path must stay."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import Tensor, nn

_WIDTH = 128


class Backbone(BaseFeaturesExtractor):
    """The paper's two hidden layers of 128, with ReLU."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, _WIDTH)
        layers = create_mlp(get_flattened_obs_dim(observation_space), -1, [_WIDTH, _WIDTH], nn.ReLU)
        self.layers = nn.Sequential(nn.Flatten(), *layers)

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations)


class SharedBackbonePolicy(ActorCriticPolicy):
    """Linear actor and critic heads on one backbone. SB3's ``MlpPolicy`` gives each head hidden layers of its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"net_arch": [], "features_extractor_class": Backbone, **kwargs})
