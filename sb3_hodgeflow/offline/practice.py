"""What an algorithm needs to learn on a log's simulator as on any environment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hodgeflow._progress import progress
from sb3_hodgeflow.identify.batch import FittedPlant
from sb3_hodgeflow.identify.simulator import Simulator

#: The Q-learners' updates on a simulator, unless ``n_updates`` is given.
UPDATES = 20_000
_STEPS_PER_DRAWING = 500


def environments(plant: FittedPlant, n_envs: int) -> Simulator | DummyVecEnv:
    return Simulator(plant) if n_envs == 1 else DummyVecEnv([lambda: Simulator(plant)] * n_envs)


@contextmanager
def progress_callback(steps: int, shown: bool) -> Iterator[Callable[..., bool] | None]:
    with progress("Learning on the log's simulator", steps, shown) as update:

        def draw(local: dict[str, Any], _: dict[str, Any]) -> bool:
            if (done := local["self"].num_timesteps) % _STEPS_PER_DRAWING == 0:
                update(completed=done)
            return True

        yield draw if shown else None
