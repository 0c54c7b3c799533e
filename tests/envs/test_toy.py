"""The toy games have the answers that their docstrings promise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jmarl.envs import check_env, make_env


def play(env, policy, episodes=512):
    """Returns [episode] and observations [episode, time], under policy(history) -> action."""

    def episode(key):
        keys = jax.random.split(key, env.spec.max_steps + 1)
        state, seen = env.reset(keys[-1])
        history, total = [], 0.0
        for step in range(env.spec.max_steps):
            history.append(seen)
            state, seen, outcome = env.step(keys[step], state, policy(history))
            total += env.spec.team_reward(outcome.reward)
        return total, outcome.terminated, jax.tree.map(lambda *xs: jnp.stack(xs), *history)

    keys = jax.random.split(jax.random.key(0), episodes)
    returns, terminated, seen = jax.device_get(jax.jit(jax.vmap(episode))(keys))
    assert terminated.all()
    return returns, seen


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("two_step", {}),
        ("memory", {}),
        *[("target", {"actions": kind}) for kind in ("discrete", "multi_discrete", "continuous")],
    ],
)
def test_conforms(name, options):
    check_env(make_env(f"toy/{name}", **options))


@pytest.mark.parametrize(("choice", "payoffs"), [(0, [7, 7, 7, 7]), (1, [0, 1, 1, 8])])
def test_two_step_payoffs(choice, payoffs):
    env, key = make_env("toy/two_step"), jax.random.key(0)
    step = jax.jit(env.step)
    state, seen, outcome = step(key, env.initial(key), np.int32([choice, 1 - choice]))
    assert not outcome.reward.any()
    assert seen.obs.argmax(1).tolist() == [1 + choice] * 2
    assert [step(key, state, np.int32(a))[2].reward[0] for a in np.ndindex(2, 2)] == payoffs


def test_memory_needs_the_first_observation():
    env = make_env("toy/memory")
    returns, seen = play(env, lambda history: history[0].obs[:, :2].argmax(1))
    np.testing.assert_array_equal(returns, 1)
    assert (seen.obs[:, 1:] == seen.obs[0, 1:]).all()
    returns, _ = play(env, lambda history: history[-1].obs[:, :2].argmax(1))
    assert returns.mean() == pytest.approx(0.5, abs=0.05)
    assert set(returns) == {0, 0.5, 1}


def test_discrete_targets_are_legal_and_one_other_action_is_not():
    env = make_env("toy/target", max_steps=3)
    returns, seen = play(env, lambda history: history[-1].obs[:, :4].argmax(1))
    np.testing.assert_array_equal(returns, 3)
    assert seen.legal[seen.obs[..., :4] == 1].all()
    np.testing.assert_array_equal(seen.legal.sum(-1), 3)
    np.testing.assert_allclose(seen.obs[..., :4].mean((0, 1, 2)), 0.25, atol=0.03)
    assert (seen.obs[:, 0, :, :4] != seen.obs[:, 1, :, :4]).any()


def test_a_multi_discrete_match_needs_every_component():
    def policy(history):
        obs = history[-1].obs
        target = jnp.stack([obs[:, :3].argmax(1), obs[:, 3:7].argmax(1)], axis=1)
        return target.at[0, 1].set((target[0, 1] + 1) % 4)

    returns, _ = play(make_env("toy/target", actions="multi_discrete"), policy)
    np.testing.assert_array_equal(returns, 2 * 0.5)


def test_a_continuous_miss_costs_its_squared_distance():
    env = make_env("toy/target", actions="continuous")
    returns, _ = play(env, lambda history: history[-1].obs[:, :2] + np.float32([0.3, 0.4]))
    np.testing.assert_allclose(returns, 2 * 0.75, atol=1e-5)
