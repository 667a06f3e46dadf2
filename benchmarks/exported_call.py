"""The time of one call of an exported controller: 64 × 64 with LayerNorm, a window of 4, two traces and `first`."""

import runpy
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_hodgeflow import HFPS, Memory

CALLS, REPEATS = 2000, 7

for env_id in ("hodgeflow/Heater-v0", "hodgeflow/Inventory-v0", "LunarLanderContinuous-v3"):
    env = gym.make(env_id)
    settings = {"net_arch": [64, 64], "layer_norm": True, "dueling": True}
    model = HFPS("MlpPolicy", env, memory=Memory(4, (8, 64), True), normalize=True, policy_kwargs=settings, seed=0)
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "controller.py"))
        controller, size = runpy.run_path(str(path))["Controller"](), path.stat().st_size
    observations, times = [env.observation_space.sample() for _ in range(CALLS)], []
    for _ in range(REPEATS):
        start = time.process_time()
        for observation in observations:
            controller(observation)
        times.append((time.process_time() - start) / CALLS)
    print(f"{env_id}: {1e6 * np.median(times):.0f} µs a call, {size / 1e3:.0f} kB")
