"""The recommended code runs as printed, for every kind of space and source."""

import re
import sys
import textwrap
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env

import sb3_hodgeflow
from benchmarks.diagnose_tasks import Tank
from sb3_hodgeflow import HFPS, diagnose
from sb3_hodgeflow.cli import main
from sb3_hodgeflow.diagnostics import Report
from sb3_hodgeflow.diagnostics._advice import for_environment
from sb3_hodgeflow.wrappers import ObservationHistory

pytestmark = pytest.mark.filterwarnings("ignore:Exploration ends")

VECTOR, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=-1)
GRID = spaces.Box(0, 5, (2, 2, 3), np.uint8)
OBSERVATIONS = {
    "Discrete": CHOICE,
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
    "matrix": spaces.Box(0, 1, (2, 2)),
    "Dict": spaces.Dict(level=VECTOR, mode=CHOICE),
    "Tuple": spaces.Tuple([VECTOR, CHOICE]),
    "nested": spaces.Dict(arm=spaces.Dict(angle=VECTOR)),
    "mission": spaces.Dict(image=GRID, mission=spaces.Text(4), direction=CHOICE),
}
ACTIONS = {
    "Discrete": CHOICE,
    "Box": VECTOR,
    "unbounded": spaces.Box(np.array([-np.inf, 5], np.float32), np.inf),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
    "Dict": spaces.Dict({"it's": spaces.Box(0, 1, (1, 2)), "mode": CHOICE}),
    "Tuple": spaces.Tuple([CHOICE, spaces.MultiBinary(2)]),
}
SPACES = {f"{name} observations": (space, CHOICE) for name, space in OBSERVATIONS.items()}
SPACES |= {f"{name} actions": (VECTOR, space) for name, space in ACTIONS.items()}
FOUND = Report("non-markov", "", "a test", 0, 0, max_history=2, seed=0, history=2)


class Strict(gym.Env):
    def __init__(self, observation_space=VECTOR, action_space=CHOICE):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, False, False, {}


def printed(summary):
    return textwrap.dedent(summary.split("To apply it:\n")[1])


def run(code, **scope):
    """Run the code with its training cut short, and step what it made."""
    exec(code.replace("learn(1e5)", "learn(8)"), scope)
    if "model" in scope:
        assert isinstance(scope["model"], BaseAlgorithm)
        scope["model"].learn(4)
    else:
        scope["env"].reset()
        scope["env"].step(scope["env"].action_space.sample())
    return scope


@pytest.mark.parametrize("recurrent", [False, True], ids=["window", "long memory"])
@pytest.mark.parametrize("both", SPACES.values(), ids=SPACES)
def test_every_kind_of_space(both, recurrent):
    report = for_environment(replace(FOUND, recurrent=recurrent), False, Strict(*both))
    code = printed(str(report))
    scope = run(code, env=Strict(*both))
    assert type(scope.pop("model")).__name__ == "AutoHFPS"
    alternatives = re.findall(r"^# Or .*?: (.*)", code, re.MULTILINE)
    assert run(alternatives[0], **scope)["model"].memory
    for line in alternatives[1:]:
        run(line, **scope)
    known = {"RecurrentHFPS": sb3_hodgeflow.RecurrentHFPS, "ObservationHistory": ObservationHistory}
    run(report.recommendation, env=Strict(*both), **known)


@pytest.mark.parametrize("name", ["Dict", "nested", "mission"])
def test_past_rewards_with_observations_in_parts(name):
    report = for_environment(FOUND, True, Strict(OBSERVATIONS[name]))
    assert isinstance(run(report.code, env=Strict(OBSERVATIONS[name]))["env"], ObservationHistory)


@pytest.mark.parametrize("needs_rewards", [False, True])
def test_a_vec_env(needs_rewards):
    report = for_environment(FOUND, needs_rewards, make_vec_env(Strict, 2))
    for code in (report.code, report.recommendation):
        model = run(code, env=make_vec_env(Strict, 2))["model"]
        # With rewards: two components, and for each of two steps their changes, three actions and the reward.
        assert model.observation_space.shape == (2 + 2 * 6 * needs_rewards,)


def test_an_id_needs_nothing_else():
    model = run(printed(str(diagnose("Pendulum-v1", n_steps=5))))["model"]
    assert model.observation_space.shape == (3,)


def test_the_command_line_repeats_its_arguments(capsys):
    assert main(["diagnose", "Pendulum-v1", "--env-kwargs", "g:3.5", "--gym-packages", "json", "--n-steps", "5"]) == 0
    scope = run(printed(capsys.readouterr().out))
    assert (scope["env"].unwrapped.g, scope["json"].__name__) == (3.5, "json")


@pytest.mark.parametrize(
    ("words", "delay"),
    [
        ("own_plant:Tank --env-kwargs delay:3", 3),
        ("own_plant:built", 2),
        ("own_plant:OwnPlant-v0", 1),
        ("own_plant.py:Tank", 0),
    ],
)
def test_a_users_own_class_needs_nothing_else(words, delay, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_plant.py").write_text(
        "import gymnasium\nfrom benchmarks.diagnose_tasks import Tank\n"
        "built = Tank(2)\ngymnasium.register('OwnPlant-v0', lambda: Tank(1))\n"
    )
    monkeypatch.setattr(gym, "registry", registry := dict(gym.registry))
    monkeypatch.setattr(gym.envs.registration, "registry", registry)
    try:
        assert main(["diagnose", *words.split(), "--n-steps", "5"]) == 0
        assert run(printed(capsys.readouterr().out))["env"].unwrapped.delay == delay
    finally:
        del sys.modules["own_plant"]


def test_a_log_with_actions_and_rewards_is_trained_from(plant, tmp_path, capsys):
    path = tmp_path / f"it's {'long ' * 20}Δ.csv"
    plant(episodes=10).rename(columns={"action": "valve"}).to_csv(path, index=False)
    assert main(["diagnose", str(path), "--action", "valve", "--max-history", "1"]) == 0
    *imports, line = printed(capsys.readouterr().out).splitlines()
    assert imports == ["from sb3_hodgeflow import AutoHFPS, read_log"]
    argument = re.fullmatch(r"model = AutoHFPS.from_log\((.*), seed=0\) *", line)[1]
    assert eval(argument, {"read_log": sb3_hodgeflow.read_log}).roles["action"] == ["valve"]


@pytest.mark.parametrize("arguments", [{"memory": 2, "normalize": True}, {}], ids=str)
def test_a_model_with_box_actions_and_memory_is_diagnosed_on_what_the_plant_shows(arguments):
    model = HFPS("MlpPolicy", Tank(2), learning_starts=10_000, buffer_size=600, seed=0, **arguments).learn(600)
    report = diagnose(model, max_history=3, seed=0)
    assert (report.history, report.delays[0].action, report.delays[0].steps) == (2, "action[0]", 2)
    assert diagnose(Tank(2), policy=model, n_steps=20).n_steps == 20
