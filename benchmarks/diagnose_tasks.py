"""Small processes whose memory is known by construction, for the benchmark and the tests of ``diagnose``."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Process(gym.Env):
    """A process with a vector state and two actions. Episodes are cut after ``horizon`` steps."""

    size, horizon = 1, 200
    action_space: spaces.Space = spaces.Discrete(2)

    def __init__(self) -> None:
        self.observation_space: spaces.Space = spaces.Box(-np.inf, np.inf, (self.size,), np.float64)

    def start(self) -> np.ndarray:
        return self.np_random.normal(size=self.size)

    def move(self, action: int) -> tuple[np.ndarray, float, bool]:
        """The next state, the reward and whether the episode terminates."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = self.start(), 0
        return self.state, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state, reward, terminated = self.move(action)
        self.time += 1
        return self.state, float(reward), bool(terminated), self.time == self.horizon, {}


class Lagged(Process):
    """x′ = 0.4 x + 0.5 g(x ``lag`` steps ago) ± 0.3 + noise, where g is the identity or a cosine."""

    def __init__(self, lag: int, nonlinear: bool = False) -> None:
        super().__init__()
        self.lag, self.nonlinear = lag, nonlinear

    def start(self) -> np.ndarray:
        self.past = deque([np.zeros(1)] * self.lag, maxlen=self.lag + 1)
        return super().start()

    def move(self, action: int) -> tuple[np.ndarray, float, bool]:
        self.past.append(self.state)
        echo = 2 * np.cos(2 * self.past[0]) if self.nonlinear else self.past[0]
        state = 0.4 * self.state + 0.5 * echo + 0.6 * (action - 0.5) + 0.5 * self.np_random.normal()
        return state, -abs(state[0]), False


class Bouncing(Process):
    """A ball under gravity and a weak thrust, which bounces off the floor. Deterministic."""

    size = 2

    def start(self) -> np.ndarray:
        return self.np_random.uniform([0.5, -1], [2, 1])

    def move(self, action: int) -> tuple[np.ndarray, float, bool]:
        speed = self.state[1] + 0.05 * (4 * action - 9.8)
        height = self.state[0] + 0.05 * speed
        contact = height < 0
        return np.array([0.0, -0.8 * speed] if contact else [height, speed]), contact, False


class Coupled(Process):
    """Thirty noisy components, coupled through a tanh, with a rare termination."""

    size = 30
    coupling = np.random.default_rng(0).normal(size=(size, size)) * 2 / size**0.5

    def move(self, action: int) -> tuple[np.ndarray, float, bool]:
        drift = 0.2 * np.tanh(self.coupling @ self.state + action - 0.5)
        state = 0.9 * self.state + drift + 0.1 * self.np_random.normal(size=self.size)
        return state, -np.mean(state**2), self.np_random.random() < 0.001


class Rugged(Process):
    """A slow random walk on a plane with a finely patterned reward, which the last reward predicts well."""

    size = 2

    def move(self, action: int) -> tuple[np.ndarray, float, bool]:
        reward = np.sin(9 * self.state[0]) * np.sin(9 * self.state[1])
        return 0.999 * self.state + 0.03 * self.np_random.normal(size=2), reward, False


class ActionDelay(gym.Wrapper):
    """Each action takes effect ``delay`` steps late. Until then ``idle`` runs."""

    def __init__(self, env: gym.Env, delay: int, idle: object = 0) -> None:
        super().__init__(env)
        self.delay, self.idle = delay, idle

    def reset(self, **kwargs: object) -> tuple:
        self.queue = deque([self.idle] * self.delay)
        return self.env.reset(**kwargs)

    def step(self, action: object) -> tuple:
        self.queue.append(action)
        return self.env.step(self.queue.popleft())


class NoisyReward(gym.RewardWrapper):
    """Adds heavy-tailed noise (Student's t with 3 degrees of freedom) to the reward."""

    def reward(self, reward: float) -> float:
        return reward + 5 * self.np_random.standard_t(3)
