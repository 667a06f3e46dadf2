"""The controller of a model that ``runtime`` cannot run: recurrent, convolutional, customised or under VecNormalize."""

from typing import Any

import numpy as np

from sb3_hodgeflow.learning.spaces import check_shapes


class ModelController:
    """Calls ``model.predict``, and keeps its state. It is used as ``NumpyController`` is."""

    def __init__(self, model: Any) -> None:
        self._model, self._normalizer = model, model.get_vec_normalize_env()
        if model._trained_normalized and self._normalizer is None:
            raise ValueError(
                "The model was trained under VecNormalize, and now has none. Load it with "
                "env=VecNormalize.load(path, env), use the file that export() writes, or train with normalize=True"
            )
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state = None

    def __call__(self, observation: Any, applied: Any = None) -> Any:
        """The action for one observation. ``applied`` is what the plant really did last, if ours was overridden."""
        model, state = self._model, self._state
        if self._normalizer is not None:
            check_shapes(observation, self._normalizer.observation_space, "observation")
            observation = self._normalizer.normalize_obs(observation)
        if applied is not None and state is not None:
            state = model.policy.remember(state, model.policy.actions.check(applied))
        action, self._state = model.predict(observation, state, np.array([state is None]), deterministic=True)
        return action[()]
