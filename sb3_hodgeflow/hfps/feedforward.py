"""What surrounds the update of a feed-forward learner: acting, sampling, and the choice between the two paths."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hodgeflow._checks import check_choice, check_count
from sb3_hodgeflow.common.q_learner import QLearner, State
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS
from sb3_hodgeflow.learning import scaling, smoothing
from sb3_hodgeflow.learning.buffers import TransitionBuffer, Transitions, take
from sb3_hodgeflow.learning.experience import Experience
from sb3_hodgeflow.learning.exploration import HeldActions
from sb3_hodgeflow.learning.fused import lending, support
from sb3_hodgeflow.learning.fused.adapter import FusedPath
from sb3_hodgeflow.learning.fused.records import Settings
from sb3_hodgeflow.learning.optimization import GuardedSteps
from sb3_hodgeflow.learning.policies import as_memory
from sb3_hodgeflow.learning.potential import QStatistics
from sb3_hodgeflow.learning.replay import as_transitions
from sb3_hodgeflow.learning.spaces import map_observations
from sb3_hodgeflow.runtime import Agent, NumpyController

# The share of clipped TD errors is judged over this many updates.
_CLIP_WINDOW = 500


class FeedforwardLearner(QLearner):
    """A base of ``HFPS``, whose constructor sets the attributes declared here."""

    action_spaces = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
    #: The ``_update`` that the fused path computes. A model with another one takes autograd.
    _compiled_update: ClassVar[Callable[..., QStatistics]]

    fused: bool | str
    memory: Any
    normalize: bool
    action_levels: Any
    action_degree: Any
    exploration_hold: int
    topo_weight: float
    gate_power: float
    max_rescale: float
    differential: str

    _conservatism = _residual_pessimism = 0.0  # Above 0 only for a model that starts from a log.
    _knows_a_log = False
    _path: FusedPath | None = None
    _reported_obstacle: str | None = None
    _view: Experience | None = None
    _scale_checked = _scale_warned = False
    _clipped_shares: tuple[float, int] = (0.0, 0)

    def _check_hyperparameters(self) -> None:
        super()._check_hyperparameters()
        self.exploration_hold = check_count("exploration_hold", self.exploration_hold)
        check_choice("fused", self.fused, ("auto", True, False))

    def _policy_arguments(self) -> dict[str, Any]:
        # RL Zoo keeps the key `normalize` for VecNormalize, so its YAML gives ours in `policy_kwargs`.
        own: dict[str, Any] = {
            "memory": as_memory(self.memory),
            "normalize": self.normalize,
            "action_levels": self.action_levels,
        }
        defaults: dict[str, Any] = {"memory": as_memory(None), "normalize": False, "action_levels": 7}
        given = {name: value for name, value in own.items() if np.iterable(value) or value != defaults[name]}
        return {**super()._policy_arguments(), **given}

    def _setup_model(self) -> None:
        super()._setup_model()
        self._view, self._held = None, HeldActions()
        smoothing.degrees_of(self.action_degree, len(self.policy.actions.levels))
        if self.policy.encodes and not issubclass(self.replay_buffer_class or TransitionBuffer, TransitionBuffer):
            raise ValueError(
                f"memory and normalize do not work with {self.replay_buffer_class.__name__}, which hands out single "  # type: ignore[union-attr]
                "transitions. Leave replay_buffer_class at its default or, for HER, use the ObservationHistory and "
                "VecNormalize wrappers in their place"
            )
        if self.policy.memory.window + 1 >= self.buffer_size // self.n_envs > 1 and self.policy.memory:
            raise ValueError(f"buffer_size={self.buffer_size} is too small for {self.policy.memory}: raise it")
        self._choose_path()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._choose_path()
        return super()._setup_learn(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_path", "_reported_obstacle", "_view", "_held"]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_path": None, "_view": None}  # A copy's arrays would not be views of its networks.

    # The two paths

    @property
    def uses_fused(self) -> bool:
        """Whether the next update will take the fused path."""
        return self._current_path() is not None

    def _current_path(self) -> FusedPath | None:
        if (path := self._path) is None:
            stale = self.fused is True
        else:
            stale = not (self.fused and path.is_current(self.policy, self.potential_steps > 0))
        if stale:
            self._choose_path()
        return self._path

    def _trust(self, trusted: bool) -> None:
        if self._path is not None:
            self._path.trusted = False
        if trusted and (path := self._current_path()) is not None:
            path.trusted = True

    def _customisation(self) -> str | None:
        if getattr(self._update, "__func__", None) is not type(self)._compiled_update:
            return f"{type(self).__name__} overrides _update"
        if type(self.policy) not in self.policy_aliases.values() or support.overrides_methods(self.policy):
            return f"the policy ({type(self.policy).__name__}) is customised"
        return None if type(self.policy).__module__.startswith("sb3_hodgeflow.") else "the policy is customised"

    def _choose_path(self) -> None:
        self._path = None
        if not self.fused:
            return
        obstacle = self._customisation() or support.find_obstacle(self.policy)
        if obstacle is None:
            self._path = FusedPath(self.policy)
        elif self.fused != "auto":
            raise ValueError(f"fused=True cannot be used, because {obstacle}. Pass fused='auto' or fused=False")
        elif self.verbose >= 1 and obstacle != self._reported_obstacle:
            print(f"Using autograd instead of the fused update, because {obstacle}")
        self._reported_obstacle = obstacle

    # Acting

    def controller(self) -> Any:
        """The agent as it is now, as a function from one observation to one action that keeps its own memory.

        ``reset()`` starts an episode. ``controller(observation, applied=action)`` tells it that its last action was
        overridden.
        """
        wrapped = self._trained_normalized or self._vec_normalize_env is not None
        return (not wrapped and self._runtime_controller()) or super().controller()

    def _runtime_controller(self) -> NumpyController | None:
        """A copy of the agent that needs only NumPy, if it is a plain MLP."""
        policy = self.policy
        if policy.inputs is None or self._customisation() or not self._predicts_as_usual():
            return None
        q_net = policy.q_net if policy.device.type == "cpu" else copy.deepcopy(policy.q_net).cpu()
        if support.network_obstacle(q_net, policy.inputs.width):
            return None
        return copy.deepcopy(NumpyController(Agent(policy.inputs, lending.as_network(q_net))))

    def _predicts_as_usual(self) -> bool:
        return getattr(self.predict, "__func__", None) is QLearner.predict

    def _greedy(self, observation: Any, state: State, episode_start: np.ndarray | None) -> tuple[np.ndarray, State]:
        if self._path is not None and self._path.can_act(self.policy):
            return self.policy._predict_with(self._path.network, observation, state, episode_start)
        return super()._greedy(observation, state, episode_start)

    def _choose_actions(self, learning_starts: int, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        policy, path, starts = self.policy, self._path, self._last_episode_starts
        assert starts is not None
        choices, remembers = policy.actions, bool(policy.memory)
        warming_up = self.num_timesteps < learning_starts and not self._knows_a_log
        if not (warming_up or self._predicts_as_usual()):
            actions, self._last_state = self.predict(self._last_obs, self._last_state, starts, deterministic=False)
            self._last_state = policy.remember(self._last_state, actions)
            return actions, actions

        compiled = path is not None and path.can_act(policy)
        if warming_up and not remembers:
            levels = np.empty((n_envs, len(choices.levels)), np.int64)
        elif compiled:
            if self._last_state is None:
                self._last_state = (np.zeros((1, n_envs, policy.inputs.state_width)),)
            states = self._last_state[0][0]
            if not remembers:
                states[:, 0] = 0.0
            elif True in starts.tolist():
                states[starts, 0] = 0.0
            levels = path.act(states, self._last_obs, self.num_timesteps)  # type: ignore[union-attr]
        else:
            greedy, self._last_state = self._greedy(self._last_obs, self._last_state, starts)
            levels = choices.nearest(greedy)
        rate = 1.0 if warming_up else self.exploration_rate
        self._held.explore(levels, choices.levels, rate, self.exploration_hold, starts)
        actions = choices.decode(levels)
        if remembers:
            policy.inputs.remember(self._last_state[0][0], actions)
        return actions, actions

    # Learning

    def _experience(self) -> Experience | None:
        """The buffer as the networks read it, or ``None`` if its own ``sample`` has to be asked."""
        buffer, policy, view = self.replay_buffer, self.policy, self._view
        if not policy.encodes and (type(buffer) is not TransitionBuffer or "sample" in vars(buffer) or not self._path):
            return None
        if view is None or view.buffer is not buffer or view.inputs is not policy.inputs:
            if not isinstance(buffer, TransitionBuffer):
                raise ValueError(f"memory and normalize do not work with {type(buffer).__name__}: use the model's own")
            view = self._view = Experience(buffer, policy.inputs, policy.scaling)
        view.normalizer = self._vec_normalize_env
        return view

    def _sample(self, batch_size: int) -> Transitions:
        """A minibatch in tensors, whose observations are what the networks read and whose actions are levels."""
        if self.policy.encodes:
            batch = self._experience().sample(batch_size, self.gamma, self.n_steps)  # type: ignore[union-attr]
        else:
            batch = as_transitions(self.replay_buffer.sample(batch_size, env=self._vec_normalize_env), self.gamma)
        return self._as_tensors(batch)

    def _as_tensors(self, batch: Transitions) -> Transitions:
        taken = th.as_tensor(batch.actions).cpu().numpy().reshape(len(batch.rewards), -1)
        self.policy.actions.encode(taken)  # Refuses an action outside its space.
        fields = batch._replace(actions=self.policy.actions.nearest(taken))
        return Transitions(*(map_observations(lambda a: th.as_tensor(a, device=self.device), part) for part in fields))

    def _sample_inputs(self, batch_size: int) -> Transitions:
        """A minibatch of network inputs in NumPy, from a buffer that the kernels cannot read."""
        if (experience := self._experience()) is not None:
            return experience.sample(batch_size, self.gamma, self.n_steps)
        self._configure_buffer()
        samples = as_transitions(self.replay_buffer.sample(batch_size, env=self._vec_normalize_env), self.gamma)
        batch, seen = (
            Transitions(*(map_observations(np.asarray, part) for part in samples)),
            self.policy.inputs.observations,
        )
        before, after = (seen.encode(seen.flatten(part, len(batch.rewards))) for part in (batch[0], batch[2]))
        return batch._replace(observations=before, next_observations=after)

    def _run_updates(self, gradient_steps: int, batch_size: int) -> Sequence[QStatistics]:
        if (path := self._current_path()) is None:
            updates: Any = super()._run_updates(gradient_steps, batch_size)
        else:
            updates = []
            while len(updates) < gradient_steps:
                updates += self._fused_updates(path, gradient_steps - len(updates), batch_size)
        self._smooth()
        if not (self._scale_warned or self.policy.normalize):
            self._check_scale(updates)
        return updates

    def _fused_updates(self, path: FusedPath, count: int, batch_size: int) -> list[QStatistics]:
        experience = self._experience()
        source: Any
        if experience is not None and path.can_sample(experience):
            source = experience.prepare(self.gamma, self.n_steps)
        else:
            source = self._sample_inputs(batch_size)
            batch_size = len(source.rewards)
        return path.update(source, count, batch_size, self._kernel_settings(), self.num_timesteps)

    def _update_on(self, batches: Iterable[Transitions], learning_rate: float) -> None:
        """An update on each of these minibatches of network inputs in NumPy, in place of the buffer's."""
        for name in self._optimizers:
            for group in getattr(self.policy, name).param_groups:
                group["lr"] = learning_rate
        if (path := self._current_path()) is not None:
            settings = self._kernel_settings()
            updates = [path.update(batch, 1, len(batch.rewards), settings, self.num_timesteps) for batch in batches]
        else:
            self.policy.set_training_mode(True)
            self._renew_gate()
            steps = GuardedSteps(self.max_grad_norm, self.num_timesteps)
            updates = [[self._update(self._as_tensors(batch), steps)] for batch in batches]  # type: ignore[list-item]
            steps.finish()
        self._smooth()
        self._n_updates += len(updates)

    def _smooth(self) -> None:
        if self.action_degree is not None:
            smoothing.smooth(self.policy.q_net, self.action_degree)

    def _kernel_settings(self) -> Settings:
        rewards = self.policy.scaling
        return Settings(
            self.gamma,
            self.n_steps,
            self.double_q,
            self.td_clip,
            self.max_grad_norm,
            self.potential_steps if self.gate else 0,
            DIFFERENTIALS.index(self.differential),
            self.topo_weight,
            self.gate_power,
            self.max_rescale,
            self._conservatism,
            self._residual_pessimism,
            rewards.reward_shift(self.gamma) if rewards else 0.0,
            rewards.reward_factor if rewards else 1.0,
        )

    def _update_target(self) -> None:
        if self._path is None or not self._path.update_target(self.policy, self.tau):
            super()._update_target()

    def _check_scale(self, updates: Sequence[QStatistics]) -> None:
        """Warn once about units that need ``normalize``."""
        buffer, inputs, normalizer = self.replay_buffer, self.policy.inputs, self._vec_normalize_env
        if not self._scale_checked and buffer.size():
            self._scale_checked, cells = True, np.arange(min(buffer.size() * self.n_envs, 2000))
            numbers = np.zeros((len(cells), 0))
            if inputs is not None and not (normalizer and normalizer.norm_obs):
                numbers = inputs.observations.flatten(take(buffer.observations, cells), len(cells))
                numbers = numbers * (inputs.observations.symbols == 0)
            rewards = buffer._normalize_reward(buffer.rewards.take(cells), normalizer)
            self._scale_warned = scaling.warn_of_scale(numbers, rewards)
        if self.gate is None or self._scale_warned:  # Without a gate, the clip is the Huber loss and not a setting.
            return
        total, count = self._clipped_shares
        for update in updates:
            total, count = total + float(update.clipped_share or 0.0), count + 1
        self._clipped_shares = (total, count) if count < _CLIP_WINDOW else (0.0, 0)
        if count >= _CLIP_WINDOW and total > count / 2:
            self._scale_warned = True
            warnings.warn(
                f"td_clip={self.td_clip:g} cut {total / count:.0%} of the last TD errors, so their sizes are lost. "
                f"{scaling.FIX}, or raise td_clip",
                stacklevel=2,
            )
