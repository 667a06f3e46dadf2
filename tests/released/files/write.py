"""How release 0.1.0 wrote the files in this folder. Never write them again: users hold files like them.

`actions.npz` has the stream of observations, and what each model's controller did on it.
"""

import shutil

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hodgeflow import HFPS, AutoHFPS, record
from sb3_hodgeflow.cli import main
from sb3_hodgeflow.envs import PIController
from sb3_hodgeflow.wrappers import ActionGrid

HEATER = "hodgeflow/Heater-v0"
SMALL = {"seed": 0, "buffer_size": 600, "policy_kwargs": {"net_arch": [8]}}


def stop_at(step):
    return lambda names, _: names["self"].num_timesteps < step


def write():
    log = record(HEATER, PIController(), n_steps=400, noise=0.2, seed=0)
    log.to_csv("log.csv")
    stream = np.asarray(log.steps.observations[:40], np.float32)

    models = {}
    for name, step in {"auto-warming-up": 300, "auto-racing": 4100}.items():
        models[name] = AutoHFPS("MlpPolicy", HEATER, **SMALL).learn(10_000, stop_at(step), checkpoint=name)
    models["auto-finished"] = AutoHFPS("MlpPolicy", HEATER, **SMALL).learn(10_000)
    models["auto-finished"].save("auto-finished")
    models["from-log"] = AutoHFPS.from_log(log, n_updates=300, progress_bar=False, **SMALL)
    models["from-log"].save("from-log")
    models["racing-after-log"] = AutoHFPS.load("from-log", HEATER)
    models["racing-after-log"].learn(10_000, stop_at(1500), checkpoint="racing-after-log")

    network = {"net_arch": [8], "activation_fn": th.nn.Tanh, "optimizer_class": th.optim.RMSprop}
    settings = {**SMALL, "learning_starts": 20, "exploration_fraction": 1.0}
    env = VecNormalize(make_vec_env(lambda: ActionGrid(gym.make(HEATER), 5), 2), clip_obs=3.0)
    models["vecnormalize"] = HFPS("MlpPolicy", env, LinearSchedule(1e-2, 0, 1), **settings | {"policy_kwargs": network})
    models["vecnormalize"].learn(100, checkpoint="vecnormalize")
    models["own-schedule"] = HFPS("MlpPolicy", HEATER, lambda left: 0.01 * left**2, normalize=True, **settings)
    models["own-schedule"].learn(100).save("own-schedule")

    assert main(["train", HEATER, "--out", "job", "--steps", "900", "--seed", "0"]) == 0
    models["job"] = AutoHFPS.load("job/model.zip")
    shutil.make_archive("job", "zip", "job")
    shutil.rmtree("job")

    actions = {name: list(map(model.controller(), stream)) for name, model in models.items()}
    np.savez_compressed("actions.npz", stream=stream, **actions)


if __name__ == "__main__":
    write()
