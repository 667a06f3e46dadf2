"""What a learner needs around a start from a log: ``pretrain``, careful first steps, and the plant's own spaces."""

from collections.abc import Sequence
from typing import Any, TypeVar

from stable_baselines3.common.type_aliases import GymEnv

from sb3_hodgeflow.common import environment, saving
from sb3_hodgeflow.hfps._plant import in_spaces_of
from sb3_hodgeflow.hfps.feedforward import FeedforwardLearner
from sb3_hodgeflow.learning.potential import QStatistics

# The pull towards the logged actions fades over this share of the first run on an environment.
_FADE = 0.25

Self = TypeVar("Self", bound="LogLearner")


class LogLearner(FeedforwardLearner):
    """The base of ``HFPS``. The training itself is in ``sb3_hodgeflow.offline``."""

    _spaces_from_log = False
    _first_conservatism = 0.0
    #: For each candidate that was trained on a log: its ``updates``, ``value``, ``interval`` and ``chosen``.
    _candidates: Sequence[dict[str, Any]] = ()

    def pretrain(
        self: Self,
        log: Any,
        *,
        n_updates: float | None = None,
        residual_pessimism: float = 0.0,
        progress_bar: bool = False,
    ) -> Self:
        """Learn from a log, before ``learn``. That then keeps the log in its buffer, and has no random phase.

        :param log: a ``Log``, or anything that ``read_log`` takes. Its columns are the environment's, in order
        :param n_updates: by default, they follow from the log's length
        :param residual_pessimism: β: each TD error loses β times the size of its residual
        """
        from sb3_hodgeflow.offline import _training

        effort = _training.Effort.checked(n_updates, residual_pessimism, progress_bar)
        self._learn_from(_training.survey_for(self, log), effort)
        return self

    def _learn_from(self, survey: Any, effort: Any) -> None:
        from sb3_hodgeflow.offline import _training

        _training.train(self, survey, effort)

    def _run_updates(self, gradient_steps: int, batch_size: int) -> Sequence[QStatistics]:
        if self._conservatism:
            left = max(1 - (1 - self._current_progress_remaining) / _FADE, 0.0)
            self._conservatism = min(self._conservatism, self._first_conservatism * left)
        return super()._run_updates(gradient_steps, batch_size)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        if self._spaces_from_log:
            env = in_spaces_of(self, self._wrap_env(env, self.verbose))
        super().set_env(env, force_reset)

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
        if env is not None and saving.read_header(path).get("_spaces_from_log"):
            env = in_spaces_of(
                super().load(path, None, device, custom_objects), cls._wrap_env(environment.make_if_id(env))
            )
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
