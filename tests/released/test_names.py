"""The names that the user docs of a release show, with their arguments. Add to them at a release; never take away.

A name's arguments go by position up to the `*`, and by keyword after it.
"""

import inspect
import pkgutil

import pytest

DQN = (
    "policy env learning_rate buffer_size learning_starts batch_size tau gamma train_freq gradient_steps "
    "replay_buffer_class replay_buffer_kwargs optimize_memory_usage n_steps target_update_interval "
    "exploration_fraction exploration_initial_eps exploration_final_eps max_grad_norm stats_window_size "
    "tensorboard_log policy_kwargs verbose seed device"
)
GATE = "topo_weight gate_power td_clip potential_steps max_rescale differential"
OPTIONS = "double_q fused memory normalize action_levels action_degree exploration_hold"
SEQUENCES = (
    "sequence_length burn_in stored_state double_q value_rescaling priority_exponent importance_exponent td_clip"
)
ACTOR_CRITIC = (
    "learning_rate actor_learning_rate importance_clip ent_coef normalize_advantage max_grad_norm buffer_size "
    "learning_starts batch_size gamma n_steps train_freq gradient_steps policy_kwargs seed"
)
FROM_A_LOG = "n_updates residual_pessimism progress_bar"
GRAPH = "weights gamma terminated n_states differential"

ALGORITHMS = {
    "HFPS": f"{DQN} * {GATE} potential_learning_rate {OPTIONS}",
    "AutoHFPS": f"policy env * {DQN} {GATE} potential_learning_rate {OPTIONS} objective",
    **dict.fromkeys(["DoubleDQN", "DuelingDQN"], f"{DQN} * {OPTIONS}"),
    **dict.fromkeys(["DRQN", "ADRQN", "R2D2"], f"policy env * {DQN} {SEQUENCES}"),
    "RecurrentHFPS": f"policy env * {DQN} {SEQUENCES} {GATE} potential_learning_rate",
    "HodgeActorCritic": f"policy env * {ACTOR_CRITIC} {GATE} potential_learning_rate",
}
METHODS = {
    "learn": "total_timesteps callback log_interval tb_log_name reset_num_timesteps progress_bar * checkpoint",
    "predict": "observation state episode_start deterministic",
    "train": "gradient_steps",
    "save": "path exclude include",
    "load": "path env device custom_objects print_system_info force_reset * trusted",
    "save_replay_buffer": "path",
    "load_replay_buffer": "path truncate_last_traj * trusted",
    "set_parameters": "load_path_or_dict",
    "set_env": "env",
    "controller": "",
    "export": "path",
}
NAMES = {
    **ALGORITHMS,
    **{f"{algorithm}.{method}": given for algorithm in ALGORITHMS for method, given in METHODS.items()},
    "HFPS.uses_fused": "",
    "HFPS.pretrain": f"log * {FROM_A_LOG}",
    "AutoHFPS.pretrain": f"log * {FROM_A_LOG}",
    "AutoHFPS.from_log": f"log * seed {FROM_A_LOG}",
    "AutoHFPS.choices": "",
    "Memory": "window traces first",
    "Objective": "* track tolerance limits max_move prices margin",
    "simulator": "log objective",
    "read_log": "source * columns separator decimal sheet missing encoding sample_time actions_on_arrival",
    "record": "env controller * n_steps noise seed",
    "estimate_return": "model log",
    "diagnose": "source * n_steps max_history policy seed columns separator decimal progress_bar",
    "ResidualCallback": "* update_freq batch_size potential_steps learning_rate td_clip differential net_arch seed",
    "PotentialGate": f"network optimizer * {GATE}",
    "PotentialGate.__call__": "td_error observations next_observations * discounts terminated",
    "decompose": f"states next_states values * {GRAPH}",
    "hodge.FiniteMDP": "transitions rewards * gamma initial",
    "hodge.FiniteMDP.random": "* n_states n_actions gamma seed",
    "hodge.FiniteMDP.td_error": "value",
    **{f"hodge.FiniteMDP.{name}": "* policy" for name in ("value_function", "occupancy", "mean_field_defect", "graph")},
    "hodge.TransitionGraph": f"states next_states * {GRAPH} state_weights",
    "hodge.TransitionGraph.project": "values features",
    **{f"hodge.TransitionGraph.{name}": "values" for name in ("decompose", "norm", "mean_field")},
    **{
        f"hodge.TransitionGraph.{name}": ""
        for name in ("d", "adjoint", "laplacian", "state_norm", "canonical", "topological_constant")
    },
    "envs.PIController": "",
    "envs.BaseStock": "",
    "envs.ring.RingEnv": "* perturbation",
    "wrappers.ActionGrid": "env levels",
    "wrappers.DelayedReward": "env period",
    "wrappers.HoldLastAction": "env max_hold_steps default_action",
    "wrappers.NoisyObservation": "env alias_probability noise_std",
    "wrappers.ObservationHistory": "env length * rewards scale",
    "wrappers.StickyObservation": "env probability",
    **{f"experiments.synthetic.Tabular{name}": "env" for name in ("HFPS", "QLearning")},
    **{f"experiments.synthetic.Tabular{name}.learn": "total_timesteps" for name in ("HFPS", "QLearning")},
    **{f"experiments.synthetic.Linear{name}": "features" for name in ("HFPS", "TD")},
    **{f"experiments.synthetic.Linear{name}.update": "states rewards next_states" for name in ("HFPS", "TD")},
    "zoo.default_config": "algo",
    "zoo.register": "",
}
# The members of what those return. The docs do not say where these classes live, so they may move.
RESULTS = {
    "plant.Log": "episodes observation_space action_space observation_columns action_columns action_values "
    "with_spaces to_csv warnings sample_time",
    "plant.log.Episode": "observations actions rewards terminated from_start",
    "plant.signals.Column": "name unit labels",
    "diagnostics.Report": "verdict reason memory_share interval history recurrent delays code recommendation signals "
    "affected td_split roles warnings source n_steps n_episodes max_history seed to_dict save_html",
    "offline.estimate.Estimate": "value logged horizon interval gain_interval verdict warnings",
    "hodge.Decomposition": "potential integrable residual integrable_norm residual_norm",
}


def arguments(thing):
    """Those that go by position, in order, and the names of all. A constructor's ** leads on to its base class."""
    constructors = [kind.__init__ for kind in getattr(thing, "__mro__", ()) if "__init__" in vars(kind)][:-1]
    positional, names, open_positions = [], set(), True
    for function in constructors or [thing] * callable(thing):
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
        kinds = {p.kind.name for p in parameters}
        positional += [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] * open_positions
        names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        open_positions &= "VAR_POSITIONAL" in kinds
        if "VAR_KEYWORD" not in kinds:
            break
    return positional, names


def test_every_name_keeps_its_arguments():
    for name, released in NAMES.items():
        positional, names = arguments(pkgutil.resolve_name(f"sb3_hodgeflow.{name}"))
        by_position, _, by_keyword = (part.split() for part in released.partition("*"))
        assert positional[: len(by_position)] == by_position, name
        assert set(by_keyword) <= names, name


@pytest.mark.parametrize("name", RESULTS)
def test_results_keep_their_members(name):
    kind = pkgutil.resolve_name(f"sb3_hodgeflow.{name}")
    assert set(RESULTS[name].split()) <= {*dir(kind), *inspect.get_annotations(kind)}
