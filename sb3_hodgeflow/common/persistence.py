"""What a model keeps: its replay buffer, and the files of models, buffers and checkpoints."""

import importlib
import io
import pickle
import sys
import warnings
import zipfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import cloudpickle
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_hodgeflow._files import atomic_write
from sb3_hodgeflow.common import environment, normalization, saving
from sb3_hodgeflow.learning import replay
from sb3_hodgeflow.learning.buffers import TransitionBuffer

Self = TypeVar("Self", bound="StoredAlgorithm")

# What a checkpoint's archive holds beyond a model's.
_BUFFER, _NORMALIZER = "replay_buffer.pkl", "vec_normalize.pkl"


class StoredAlgorithm(OffPolicyAlgorithm):
    """The half of ``ReplayAlgorithm`` that makes the buffer, saves and loads."""

    #: Written into saved models, which only a class with the same name loads.
    algorithm_name: ClassVar[str]
    default_buffer_class: ClassVar[type[TransitionBuffer]] = TransitionBuffer

    _last_obs: Any

    @classmethod
    def _argument_names(cls) -> set[str]:
        return saving.constructor_arguments(cls)

    # The replay buffer

    @cached_property
    def replay_buffer(self) -> Any:  # type: ignore[override]
        """It is allocated on first use, so a model that is loaded only to predict has none."""
        return self._make_buffer(self.buffer_size)

    def _ensure_buffer(self) -> Any:
        if self.replay_buffer is None:
            del self.replay_buffer
        return self.replay_buffer

    def _buffer_settings(self) -> dict[str, Any]:
        """How the model's own settings reach the buffer."""
        return {"n_steps": self.n_steps, "gamma": self.gamma}

    def _configure_buffer(self) -> None:
        if isinstance(self.replay_buffer, (TransitionBuffer, NStepReplayBuffer)):
            vars(self.replay_buffer).update(self._buffer_settings())

    def _make_buffer(self, size: int) -> Any:
        kind: Any = self.replay_buffer_class or self.default_buffer_class
        kwargs = {"optimize_memory_usage": self.optimize_memory_usage, **(self.replay_buffer_kwargs or {})}
        if issubclass(kind, (TransitionBuffer, NStepReplayBuffer)):
            for name, value in self._buffer_settings().items():
                if kwargs.setdefault(name, value) != value:
                    raise ValueError(
                        f"replay_buffer_kwargs has {name}={kwargs[name]!r}, but the model has {name}={value!r}: "
                        f"pass {name} to the model alone"
                    )
        elif self.n_steps > 1:
            raise ValueError(
                f"n_steps={self.n_steps} does not work with {kind.__name__}: use n_steps=1, "
                "or leave replay_buffer_class at its default"
            )
        if issubclass(kind, HerReplayBuffer):
            kwargs["env"] = self.env
        try:
            return kind(
                size, self.observation_space, self.action_space, device=self.device, n_envs=self.n_envs, **kwargs
            )
        except MemoryError as error:
            raise MemoryError(f"A replay buffer of {size} steps does not fit in memory: lower buffer_size") from error

    # Files

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        with saving.numpy_scalars_allowed():
            super().set_parameters(load_path_or_dict, exact_match, device)

    def save(
        self, path: saving.PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save as SB3 does. An earlier file stays whole until the new one is complete."""
        with saving.open_for_saving(path, "zip") as file:
            super().save(file, exclude, include)

    def _save_checkpoint(self, path: Path) -> None:
        """A saved model, with the replay buffer and any ``VecNormalize`` as further members of its archive."""
        self.save(model := io.BytesIO())
        with zipfile.ZipFile(model) as saved, atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name in saved.namelist():
                archive.writestr(name, saved.read(name))
            for name, value in ((_BUFFER, self.replay_buffer), (_NORMALIZER, self._vec_normalize_env)):
                if value is not None:
                    with archive.open(name, "w", force_zip64=True) as member:
                        cloudpickle.dump(value, member, pickle.HIGHEST_PROTOCOL)

    @classmethod
    def load(
        cls: type[Self],
        path: saving.PathOrFile,
        env: GymEnv | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a trusted model or checkpoint: the format unpickles. Other keywords override the saved settings."""
        header = saving.read_header(path)
        saving.check_header(header, cls.algorithm_name)
        # SB3 turns any keyword into an attribute, so a misspelt one would do nothing.
        if unknown := saving.describe_unknown(kwargs, {*header, *cls._argument_names()} - {"policy"}, cls):
            raise ValueError(f"{cls.__name__}.load() has no setting to override named {unknown}")
        env = environment.make_if_id(env)
        with saving.open_member(path, _NORMALIZER) as member:
            if member is not None and env is not None:
                env = normalization.restore(pickle.load(member), env)
        with saving.numpy_scalars_allowed():
            model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        model._apply_overrides(set(kwargs))
        with saving.open_member(path, _BUFFER) as member:
            if member is not None and model.n_envs == header["n_envs"]:
                model.load_replay_buffer(member, truncate_last_traj=force_reset)
            elif member is not None:
                warnings.warn(
                    f"The checkpoint's replay buffer is left out, because {header['n_envs']} environment(s) filled it "
                    f"and the model now has {model.n_envs}",
                    stacklevel=2,
                )
        return model

    def _apply_overrides(self, names: set[str]) -> None:
        """Bring saved values up to date with the settings that ``load`` was given."""

    def save_replay_buffer(self, path: saving.PathOrFile) -> None:
        """Save as SB3 does. An earlier file stays whole until the new one is complete."""
        with saving.open_for_saving(path, "pkl") as file:
            save_to_pkl(file, self.replay_buffer, self.verbose)

    def load_replay_buffer(self, path: saving.PathOrFile, truncate_last_traj: bool = True) -> None:
        """Load a trusted buffer: the format unpickles. The model's settings, such as γ and n, win.

        :param truncate_last_traj: pass ``False`` only if the environment is still in the episode that was
            running when the buffer was saved. Otherwise the next ``learn`` starts new episodes
        """
        own = self._ensure_buffer()
        loaded = replay.adopt(saving.read_pickle(path), own, self._make_buffer)
        if isinstance(loaded, HerReplayBuffer):
            loaded.env = self.env
        loaded.device, loaded.handle_timeout_termination = self.device, own.handle_timeout_termination
        self.replay_buffer = loaded
        self._configure_buffer()
        if truncate_last_traj:
            self._last_obs = None


# Files of formats 1 and 2 name these modules.
for _name in ("buffers", "extractors", "networks", "policies"):
    sys.modules[f"sb3_hodgeflow.common.{_name}"] = importlib.import_module(f"sb3_hodgeflow.learning.{_name}")
