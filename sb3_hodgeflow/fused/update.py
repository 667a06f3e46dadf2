"""One update without autograd. It follows ``QLearner._update`` and ``PotentialLearner._steer`` step by step."""

import math
from typing import Any

import numpy as np

from sb3_hodgeflow.common.buffers import TransitionBuffer, Transitions
from sb3_hodgeflow.common.replay import as_transitions
from sb3_hodgeflow.common.spaces import check_finite, not_finite
from sb3_hodgeflow.common.td_learner import Statistics
from sb3_hodgeflow.fused.adam import FlatAdam
from sb3_hodgeflow.fused.encoding import Encoder
from sb3_hodgeflow.fused.mlp import FlatMLP, Pass, aligned_zeros
from sb3_hodgeflow.fused.support import NetworkWatch, layers_of
from sb3_hodgeflow.fused.threads import one_thread
from sb3_hodgeflow.hodge.differentials import differential_coefficients
from sb3_hodgeflow.hodge.gate import rms


class FusedUpdate:
    """Acts and learns on the memory of ``policy``, for which ``find_obstacle`` has found nothing."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._networks = policy, dict(policy._modules)
        self._encode, self._shape = Encoder(policy.observation_space), policy.observation_space.shape
        self._first_action, self._dueling = int(policy.action_space.start), policy.q_net.dueling
        self._q, self._target = FlatMLP(layers_of(policy.q_net)), FlatMLP(layers_of(policy.q_net_target))
        self._q_adam = FlatAdam(self._q, policy.optimizer)
        self._has_potential = "potential_net" in self._networks
        if self._has_potential:
            self._potential = FlatMLP(layers_of(policy.potential_net))
            self._potential_adam = FlatAdam(self._potential, policy.potential_optimizer)
        self._watches = {name: NetworkWatch(network) for name, network in self._networks.items()}
        self._batch_size = 0

    def can_act(self, policy: Any) -> bool:
        return policy is self._policy and policy._modules == self._networks and self._watches["q_net"].unchanged()

    def holds_weights(self) -> bool:
        """The part of :meth:`can_act` that is cheap enough for every step. The rest waits for the next update."""
        return self._watches["q_net"].same_memory()

    def is_current(self, model: Any) -> bool:
        """Whether the networks and optimisers that the next update uses still are views of these arrays."""
        policy, watches = model.policy, self._watches
        if not (self.can_act(policy) and watches["q_net_target"].unchanged()):
            return False
        return self._q_adam.is_current(policy.optimizer) and (
            not (self._has_potential and model.potential_steps)
            or (watches["potential_net"].unchanged() and self._potential_adam.is_current(policy.potential_optimizer))
        )

    def act_once(self, observation: np.ndarray, step: int | None = None) -> np.ndarray:
        """The greedy action, in an array of shape (1,), for one observation that is known to be sound."""
        outputs = self._q(self._encode(observation, 1).ravel()).tolist()
        if not math.isfinite(sum(outputs)):
            raise not_finite("Q-value", step)
        if self._dueling:
            del outputs[0]
        return np.array([outputs.index(max(outputs)) + self._first_action])

    def act(self, observation: Any) -> np.ndarray | None:
        """Greedy actions, or ``None`` for anything irregular, which the PyTorch policy then handles or refuses."""
        if not isinstance(observation, (np.ndarray, np.integer, int)):
            return None
        observation = np.asarray(observation)
        single = observation.shape == self._shape
        if not (single or (observation.shape[1:] == self._shape and observation.size)):
            return None
        check_finite(observation, "observation given to predict()")
        if single or len(observation) == 1:
            return self.act_once(observation).reshape(() if single else 1)
        with one_thread():
            outputs = self._q(self._encode(observation, len(observation)))
        check_finite(outputs, "Q-value")
        return outputs[:, int(self._dueling) :].argmax(1) + self._first_action

    def update_target(self, tau: float) -> None:
        target = self._target.values
        target *= 1.0 - tau
        target += tau * self._q.values

    def update(self, model: Any, batch_size: int) -> Statistics:
        batch = _sample(model, batch_size)
        n = len(batch.rewards)
        if n != self._batch_size:
            self._allocate(n)
        inputs, next_inputs = self._encode(batch.observations, n), self._encode(batch.next_observations, n)

        # The TD error. Actions are indices into the flattened (n, actions) arrays.
        target = self._q_values(self._target_pass.forward(next_inputs))
        chooser = self._q_values(self._q_pass.forward(next_inputs)) if model.double_q else target
        next_values = target.take(chooser.argmax(1) + self._row_starts)
        taken = batch.actions.reshape(n).astype(np.intp, copy=False) + self._action_offsets
        q_values = self._q_values(self._q_pass.forward(inputs)).take(taken)
        td_error = batch.rewards + batch.discounts * (1.0 - batch.terminated) * next_values - q_values
        check_finite(td_error, "TD error", model.num_timesteps)
        effective = clipped = np.minimum(np.maximum(td_error, -model.td_clip), model.td_clip)

        # Fit the potential, and gate.
        statistics: Statistics = {}
        if self._has_potential and model.potential_steps > 0:
            both = np.concatenate((inputs, next_inputs))
            effective, statistics = model._gate(clipped, *self._fit_potential(model, both, batch, clipped))
        elif self._has_potential:
            statistics = {"hodge/td_norm": rms(clipped)}

        # Step Q.
        error = self._q_error
        error.fill(0.0)
        slopes = effective * (-1.0 / n)
        error.put(taken, slopes)
        if self._dueling:
            error = np.concatenate((slopes[:, None], error - slopes[:, None] * self._mean), axis=1)
        self._q_pass.backward(error)
        self._q_adam.step(model.max_grad_norm, "Q-network", model.num_timesteps)
        statistics["train/loss"] = 0.5 * float(effective.dot(effective)) / n
        return {tag: float(value) for tag, value in statistics.items()}

    def _fit_potential(
        self, model: Any, both: np.ndarray, batch: Transitions, clipped: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return du after and before the K steps, and the last step's loss."""
        n = len(clipped)
        # du is the sum of the two rows of signs × (u(s), u(s′)).
        signs = self._signs
        a, b = differential_coefficients(model.differential, batch.discounts, batch.terminated)
        signs[0], signs[1] = -b, a
        slopes = signs * (2.0 / n)

        def differential() -> np.ndarray:
            terms = signs * self._potential_pass.forward(both).reshape(2, n)
            return terms[0] + terms[1]

        du = unfitted = differential()
        for _ in range(model.potential_steps):
            error = du - clipped
            self._potential_pass.backward((slopes * error).reshape(-1, 1))
            self._potential_adam.step(model.max_grad_norm, "potential network", model.num_timesteps)
            du = differential()
        return du, unfitted, float(error.dot(error)) / n

    def _q_values(self, outputs: np.ndarray) -> np.ndarray:
        if not self._dueling:
            return outputs
        advantages = outputs[:, 1:]
        return advantages + (outputs[:, 0] - advantages.dot(self._mean))[:, None]

    def _allocate(self, n: int) -> None:
        actions = int(self._policy.action_space.n)
        self._batch_size = n
        self._q_pass, self._target_pass = Pass(self._q, n), Pass(self._target, n)
        self._q_error, self._row_starts = aligned_zeros(n, actions), np.arange(n) * actions
        self._action_offsets = self._row_starts - self._first_action
        self._mean = np.full(actions, 1.0 / actions, dtype=np.float32)
        if self._has_potential:
            self._potential_pass, self._signs = Pass(self._potential, 2 * n), aligned_zeros(2, n)


def _sample(model: Any, batch_size: int) -> Transitions:
    buffer = model.replay_buffer
    if type(buffer) is TransitionBuffer and "sample" not in vars(buffer):
        return buffer.sample_arrays(batch_size, model._vec_normalize_env)
    batch = as_transitions(buffer.sample(batch_size, env=model._vec_normalize_env), model.gamma)
    arrays = [np.asarray(part) for part in batch]
    return Transitions(*arrays[:3], *(array.astype(np.float32) for array in arrays[3:]))
