"""The Optuna search space of ``hodge_ac``."""

from typing import Any

from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS


def suggest(trial: Any) -> None:
    """Draw a trial's parameters."""
    trial.suggest_float("one_minus_gamma", 5e-3, 0.1, log=True)
    trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True)
    trial.suggest_float("actor_learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("ent_coef", 3e-3, 0.3, log=True)
    trial.suggest_float("importance_clip", 1.0, 10.0, log=True)
    trial.suggest_categorical("n_steps", [1, 3, 5])
    trial.suggest_categorical("buffer_size", [2_000, 10_000, 50_000])
    trial.suggest_categorical("batch_size", [64, 128, 256])
    trial.suggest_categorical("train_freq", [2, 4, 8, 16])
    trial.suggest_categorical("width", [64, 128])
    trial.suggest_float("topo_weight", 0.0, 1.0)
    trial.suggest_float("gate_power", 0.0, 3.0)
    trial.suggest_categorical("differential", list(DIFFERENTIALS))


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's stored parameters into arguments of ``HodgeActorCritic``."""
    settings = dict(params)
    gamma, width = 1 - settings.pop("one_minus_gamma"), settings.pop("width")
    return {**settings, "gamma": gamma, "policy_kwargs": {"net_arch": [width, width]}}
