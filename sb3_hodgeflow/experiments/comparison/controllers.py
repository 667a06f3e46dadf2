"""A user's own controller, played on the episodes on which the agents are evaluated."""

import copy
import hashlib
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.monitor import Monitor

from sb3_hodgeflow import _user_code
from sb3_hodgeflow.experiments.comparison.evaluation import Episode, episode_limit, summarise
from sb3_hodgeflow.experiments.comparison.plan import Config, Record
from sb3_hodgeflow.experiments.comparison.store import evaluation_steps
from sb3_hodgeflow.experiments.playing import own_generators, within
from sb3_hodgeflow.plant.controllers import as_controller


def source_digest(reference: str) -> str | None:
    """Part of the configuration, so that a controller is played again after its file has been edited."""
    file = getattr(_user_code.module_of(reference), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:12] if file else None


def play(config: Config, seed: int, max_steps: int) -> Episode:
    """One episode. The controller meets the task's own wrappers, and none that an agent's settings add."""
    wrap = get_wrapper_class(copy.deepcopy(config["hyperparams"])) or (lambda env: env)
    with own_generators(seed):
        env = gym.make(_user_code.environment_id(config["env"]), **copy.deepcopy(config["env_kwargs"]))
        with closing(Episode(wrap(Monitor(env)), max_steps)) as episode:
            controller = as_controller(_user_code.load(config["controller"]))
            controller.reset()
            observation, _ = episode.reset(seed=seed)
            applied = None
            while not episode.over:
                wanted = controller(observation, applied)
                action = within(episode.action_space, wanted)
                applied = None if np.allclose(np.ravel(action), np.ravel(wanted)) else action
                observation, *_ = episode.step(action)
    return episode


def evaluate(config: Config) -> Record:
    """The controller's part of a record. It does not learn, so every evaluation but the last is the same."""
    steps = evaluation_steps(config)
    counts = [config["eval_episodes"]] * (len(steps) - 1) + [config["final_episodes"]]
    episodes = [play(config, config["eval_seed"] + i, episode_limit(config)) for i in range(max(counts))]
    summaries = {count: summarise(episodes[:count]) for count in set(counts)}
    last_row, last_returns = summaries[counts[-1]]
    curve = {name: [summaries[count][0][name] for count in counts] for name in last_row}
    times = {name: [0] * len(steps) for name in ("train_seconds", "train_cpu_seconds", "eval_seconds")}
    return {
        "updates": None,
        "cut_episodes": sum(episode.cut for episode in episodes),
        "final_returns": last_returns,
        "curve": {"step": steps, **curve, **times},
    }
