"""A wrapper for gate_search.yml and gate_confirm.yml, which must be run from the root of the repository."""

import gymnasium as gym


class GaussianReward(gym.RewardWrapper):
    """Adds Gaussian noise with the standard deviation ``std`` to the reward."""

    def __init__(self, env: gym.Env, std: float) -> None:
        super().__init__(env)
        self.std = std

    def reward(self, reward: float) -> float:
        return reward + self.np_random.normal(scale=self.std)
