import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def plant():
    """Make the log of a tank: level′ = 0.8 level + (the action ``delay`` steps ago) + noise."""

    def make(delay=0, episodes=20, length=100, seed=0):
        rng, rows = np.random.default_rng(seed), []
        for episode in range(episodes):
            level, pushes = rng.normal(), [0.0] * delay
            for step in range(length):
                action = int(rng.integers(2))
                pushes.append(action - 0.5)
                rows.append((episode, step, round(level, 4), action, round(-abs(level), 4)))
                level = 0.8 * level + pushes[-1 - delay] + 0.2 * rng.normal()
        return pd.DataFrame(rows, columns=["episode", "step", "level", "action", "reward"])

    return make
