"""A user's own controller and environment, and the models that they keep."""

import pickle

import pytest
from stable_baselines3 import DQN

from tests.experiments.comparison.conftest import PACKAGE

SHORT = "--steps 20 --eval-freq 10 --eval-episodes 2"


def test_a_controller_plays_the_agents_episodes_without_their_wrappers(compare):
    compare.write_config(env_kwargs={"reward": 3.0}, frame_stack=2)
    words = f"--algos dqn --controller mine {PACKAGE}:Counting --envs Staggered-v0 --seeds 2 {SHORT}"
    assert compare(f"{words} --eval-seed 8 --final-episodes 4") == 0, compare.stderr
    assert [record["final_returns"] for record in compare.records()] == [[3, 6, 9, 12]] * 3
    assert [row["return"] for row in compare.rows("curves.csv") if row["algo"] == "mine"] == ["4.5", "7.5"]
    row = compare.rows("differences.csv")[0]
    assert [row[key] for key in ("algo", "other", "difference", "low", "high")] == ["dqn", "mine", "0", "0", "0"]
    assert "3 runs: 0 done, 3 to run (40 steps)" in compare.stdout


def test_an_unregistered_class_and_a_controller_that_is_edited(compare):
    file = compare.folder / "plant.py"
    words = f"--algos a2c --controller mine {file}:act --envs {file}:Valve --seeds 1 {SHORT}"
    file.write_text(f"from {PACKAGE} import Valve\nact = lambda observation: 2.5\n")
    assert compare(words) == 0, compare.stderr
    before = compare.stamps()
    assert compare.rows("summary.csv")[1]["final_mean"] == "12.5"
    file.write_text(f"from {PACKAGE} import Valve\nact = lambda observation: [[400]]\n")
    assert compare(words) == 0
    assert compare.rows("summary.csv")[1]["final_mean"] == "50"  # Clipped, as an agent's action is
    assert "outside the bounds" in compare.stdout
    assert "1 done, 1 to run" in compare.stdout and before.items() <= compare.stamps().items()


def test_a_suite_takes_controllers_and_gymnasiums_own_notation(compare):
    (compare.folder / "suite.yml").write_text(
        f"algos: {{first: {{controller: '{PACKAGE}:Counting'}}, dqn: , a2c: }}\n"
        f"tasks: {{task: {{env: '{PACKAGE}:Probe-v0', algos: [first, dqn]}}}}"
    )
    assert compare(f"{{folder}}/suite.yml --controller second {PACKAGE}:Counting --seeds 1 {SHORT}") == 0
    rows = [(row["algo"], row["final_mean"], row["controller"]) for row in compare.rows("summary.csv")]
    assert rows == [("dqn", "5", "False"), ("first", "5", "True"), ("second", "5", "True")]
    assert "## dqn against each agent" in (compare.out / "tables.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"mine {PACKAGE}:Countng", "did you mean 'Counting'"),
        ("mine pi", "not of the form MODULE:NAME"),
        ("mine builtins:len", "gave 2, which is not an action of Discrete(2)"),
        (f"mine {PACKAGE}:np.pi", "a controller is a function"),
        (f"dqn {PACKAGE}:Counting", "'dqn' is given twice"),
    ],
)
def test_a_faulty_controller_is_found_before_any_training(compare, words, message):
    assert compare(f"--algos dqn --envs Probe-v0 {SHORT} --controller {words}") == 2
    assert message in compare.stderr and not compare.out.exists()


def test_kept_models_load_and_a_run_without_its_model_is_trained_again(compare):
    compare.write_config(normalize=True)
    words = f"--algos dqn --envs Probe-v0 --seeds 1 {SHORT}"
    assert compare(words) == 0 and not (compare.out / "models").exists()
    assert compare(f"{words} --keep-models") == 0
    (model,) = compare.out.glob("models/*.zip")
    assert str(model) in compare.stdout and DQN.load(model).num_timesteps == 20
    assert pickle.loads(model.with_suffix(".vecnormalize.pkl").read_bytes()).obs_rms.count == pytest.approx(21, abs=0.1)
    assert "model_files" not in compare.records()[0]
    assert compare(f"{words} --keep-models") == 0 and "0 to run" in compare.stdout


def test_evaluation_hands_any_model_its_state_and_the_episodes_starts(compare):
    # The agent opens the valve by the number of steps that its state has counted: 0 + 1 + 2 + 3 + 4.
    assert compare(f"--algos remembering --envs {PACKAGE}:Valve --seeds 1 {SHORT}") == 0, compare.stderr
    assert [row["return"] for row in compare.rows("curves.csv")] == ["10", "10"]


def test_runs_on_an_earlier_version_of_the_plant_are_refused(compare):
    plant, constants = compare.folder / "boiler.py", compare.folder / "boiler_constants.py"
    plant.write_text(f"import boiler_constants\nimport {PACKAGE} as p\nmake = lambda: p.Valve(boiler_constants.GAIN)")
    constants.write_text("GAIN = 1")
    words = f"--algos a2c --envs {plant}:make --seeds 1 {SHORT}"
    assert compare(words) == 0, compare.stderr
    before = compare.stamps()
    constants.write_text("GAIN = 1  # A comment is no change.")
    assert compare(words) == 0 and "0 to run" in compare.stdout
    constants.write_text("GAIN = 20")
    assert compare(words) == 2 and "has changed since a2c" in compare.stderr and compare.stamps() == before


def test_runs_under_an_earlier_version_of_a_wrapper_are_refused(compare, monkeypatch):
    monkeypatch.chdir(compare.folder)
    code = "import gymnasium as gym\nclass Bonus(gym.RewardWrapper):\n    def reward(self, reward): return reward + {}"
    (compare.folder / "bonus.py").write_text(code.format(1))
    (compare.folder / "suite.yml").write_text("algos: [a2c]\ntasks: [CartPole-v1]\nwrappers: [bonus.Bonus]")
    assert compare(f"suite.yml --seeds 1 {SHORT}") == 0, compare.stderr
    (compare.folder / "bonus.py").write_text(code.format(20))
    assert compare(f"suite.yml --seeds 1 {SHORT}") == 2 and "or its wrappers has changed" in compare.stderr


def test_an_environment_whose_instances_share_their_state_is_refused(compare):
    assert compare(f"--algos dqn --envs Gambler-v0 {SHORT} --dry-run") == 0, compare.stderr
    assert compare(f"--algos dqn --envs {PACKAGE}:Shared {SHORT}") == 2
    assert "disturb each other" in compare.stderr and not compare.out.exists()
