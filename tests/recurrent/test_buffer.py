import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_hodgeflow.recurrent.buffer import SequenceBuffer


def filled(lengths, steps, size=400, **options):
    """Environment e has episodes of lengths[e] steps. It observes (e, episode, t), acts t % 3 and earns t + 1."""
    n = len(lengths)
    buffer = SequenceBuffer(size * n, spaces.Box(0, 999, (3,)), spaces.Discrete(3), "cpu", n, gamma=0.5, **options)
    for step in range(steps):
        episode, t = np.divmod(step, lengths)
        before = np.stack([np.arange(n), episode, t], axis=1)
        buffer.store_states(t.reshape(1, n, 1), -t.reshape(1, n, 1))
        infos = [{"TimeLimit.truncated": bool(e % 2)} for e in episode]
        buffer.add(before, before + np.array([0, 0, 1]), t % 3, t + 1.0, t + 1 == lengths, infos)
    return buffer


@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=3),
    steps=st.integers(1, 60),
    size=st.integers(2, 40),
    sequence_length=st.integers(1, 6),
    burn_in=st.integers(0, 5),
    n_steps=st.integers(1, 4),
    state_shape=st.sampled_from([None, (1, 1)]),
)
def test_sequences_are_consecutive_steps_of_one_episode(lengths, steps, size, **options):
    np.random.seed(0)
    batch = filled(lengths, steps, size, **options).sample_sequences(20)
    burn_ins = np.split(batch.burn_in.observations, batch.burn_in.lengths.cumsum()[:-1])
    mains = np.split(batch.steps.observations, batch.steps.lengths.cumsum()[:-1])
    for index, (burn_in, main) in enumerate(zip(burn_ins, mains, strict=True)):
        whole = np.concatenate([burn_in, main])
        assert (np.diff(whole, axis=0) == [0, 0, 1]).all()
        if steps < size:
            assert len(burn_in) == min(options["burn_in"], main[0, 2])
        if options["state_shape"]:
            assert batch.states[:, 0, index, 0].tolist() == [whole[0, 2], -whole[0, 2]]
    for part in (batch.burn_in, batch.steps):
        assert part.previous_actions.tolist() == [(t - 1) % 3 + 1 if t else 0 for t in part.observations[:, 2]]

    assert batch.counts.max() <= options["sequence_length"] and batch.counts.sum() == len(batch.current)
    for i, (env, episode, t) in enumerate(batch.steps.observations[batch.current].astype(int).tolist()):
        span = min(options["n_steps"], lengths[env] - t, steps - episode * lengths[env] - t)
        assert batch.steps.observations[batch.following[i]].tolist() == [env, episode, t + span]
        assert batch.rewards[i] == sum(0.5**k * (t + k + 1) for k in range(span))
        assert (batch.actions[i], batch.discounts[i]) == (t % 3, 0.5**span)
        assert batch.terminated[i] == (t + span == lengths[env] and episode % 2 == 0)


def test_every_step_is_learned_from_even_in_episodes_shorter_than_the_burn_in():
    np.random.seed(0)
    batch = filled([3, 13], 13, burn_in=8, sequence_length=4, state_shape=(1, 1)).sample_sequences(400)
    assert len({tuple(row) for row in batch.steps.observations[batch.current].tolist()}) == 26


def test_each_observation_is_stored_once():
    buffer = filled([5], 12)
    assert not hasattr(buffer, "next_observations")
    assert {key: value.tolist() for key, value in buffer.final_observations.items()} == {
        (4, 0): [0, 0, 5],
        (9, 0): [0, 1, 5],
    }


def test_priorities_and_importance_weights():
    np.random.seed(0)
    buffer = filled([2], 4, sequence_length=4, state_shape=(1, 1), priority_exponent=0.9)  # Two sequences.
    batch = buffer.sample_sequences(50)
    buffer.update_priorities(batch, np.concatenate([[1.0, -3.0] if cell == 0 else [1.0, 1.0] for cell in batch.cells]))
    assert buffer.priorities[[0, 2], 0] == pytest.approx([0.9 * 3 + 0.1 * 2, 1.0])

    batch, odds = buffer.sample_sequences(20_000), 2.9**0.9
    assert np.mean(batch.cells == 0) == pytest.approx(odds / (1 + odds), abs=0.01)
    assert batch.weights[::2] == pytest.approx(np.where(batch.cells == 0, odds**-0.6, 1.0))
    buffer.priority_exponent = 0.0
    assert np.mean(buffer.sample_sequences(20_000).cells == 0) == pytest.approx(0.5, abs=0.01)
