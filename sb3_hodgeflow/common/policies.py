"""Policies of the Q-learners. Saved models record this module's path."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_hodgeflow._checks import check_choice, check_count
from sb3_hodgeflow.common.extractors import MultiInputExtractor, SmallCNN
from sb3_hodgeflow.common.networks import QNetwork
from sb3_hodgeflow.common.optimization import make_optimizer
from sb3_hodgeflow.common.spaces import check_finite


class QPolicy(DQNPolicy):
    """A Q-network and its target. It takes the arguments of SB3's ``DQNPolicy``, and ``dueling``.

    :param net_arch: hidden layers. The default is two of 128, or none after a CNN
    :param dueling: split the last layer into a state value and advantages
    """

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        dueling: bool = False,
    ) -> None:
        extractor = features_extractor_class or self.default_extractor
        extractor_kwargs = dict(features_extractor_kwargs or {})
        if isinstance(observation_space, spaces.Dict) and extractor in (FlattenExtractor, SmallCNN):
            raise ValueError("Dict observations need MultiInputPolicy, or MultiInputLstmPolicy for a recurrent agent")
        if extractor is MultiInputExtractor and not normalize_images:
            extractor_kwargs["normalized_image"] = True
        if net_arch is None:
            net_arch = [] if extractor in (SmallCNN, NatureCNN) else [128, 128]
        if not isinstance(net_arch, (list, tuple)):
            raise ValueError(f"net_arch must be a list of layer sizes, such as [128, 128], got {net_arch!r}")
        self.dueling = bool(check_choice("dueling", dueling, (False, True)))
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            [check_count("each layer of net_arch", width) for width in net_arch],
            activation_fn,
            extractor,
            extractor_kwargs,
            normalize_images,
            optimizer_class,
            optimizer_kwargs,
        )

    def _build(self, lr_schedule: Schedule) -> None:
        self.q_net, self.q_net_target = self.make_q_net(), self.make_q_net()
        self.q_net_target.load_state_dict(self.q_net.state_dict())
        self.q_net_target.set_training_mode(False)
        self.optimizer = self._make_optimizer(self.q_net, lr_schedule)

    def _make_optimizer(self, network: nn.Module, lr_schedule: Schedule) -> th.optim.Optimizer:
        return make_optimizer(network.parameters(), lr_schedule(1.0), self.optimizer_class, self.optimizer_kwargs)

    def make_q_net(self) -> QNetwork:
        return QNetwork(**self._update_features_extractor(self.net_args), dueling=self.dueling).to(self.device)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self.q_net_target.train(False)
        return self

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this before every rollout, and walking the modules takes longer than choosing an action.
        if mode != self.training or mode != self._modules["q_net"].training:  # type: ignore[union-attr]
            self.train(mode)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[Any, bool]:
        check_finite(observation, "observation given to predict()")
        return super().obs_to_tensor(observation)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "dueling": self.dueling}


class QCnnPolicy(QPolicy):
    """:class:`QPolicy` for images."""

    default_extractor = SmallCNN


class QMultiInputPolicy(QPolicy):
    """:class:`QPolicy` for Dict observations."""

    default_extractor = MultiInputExtractor
