"""Rollouts, evaluation and update schedules, on an environment whose every value is tagged."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jmarl.baselines import vdn
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY, Tagged, job_for, same_bits

from jmarl.envs import Continuous
from jmarl.loops.actors import epsilon_at, to_env_action
from jmarl.loops.evaluation import evaluate
from jmarl.loops.rollout import Rollout
from jmarl.loops.trainer import acting_params

KEY = jax.random.key(0)
CASES = [(False, 9), (False, 1), (True, 4), (True, 2), (True, 9)]  # fixed length, rollout steps


@cache
def rollouts(fixed_length, steps, **options):
    s = vdn.Settings(num_envs=5, rollout_steps=steps, hidden_size=8, reward_scale=0.5, **options)
    env = Tagged(fixed_length)
    actor = vdn.build(s, env).actor
    rollout, params = Rollout(env, actor, s), actor.network.init(KEY)

    def collect(players, key):
        players, batch, metrics = rollout.collect(params, players, key, jnp.float32(0.05), 1)
        return players, (batch, metrics)

    batches, metrics = jax.device_get(
        jax.lax.scan(collect, rollout.init(), jax.random.split(KEY, 20))[1]
    )
    return rollout, params, batches, metrics


@pytest.mark.parametrize(("fixed_length", "steps"), CASES)
def test_every_real_step_leads_to_its_true_next_observation(fixed_length, steps):
    _, _, b, _ = rollouts(fixed_length, steps)
    now, later, goes_on = b.obs[:, :-1], b.obs[:, 1:], b.valid & ~b.terminated
    assert_array_equal(later[goes_on], now[goes_on] + [0, 1, 0])
    assert b.truncated.any() and (later[b.truncated][..., 1] == 4).all()
    assert_array_equal(b.valid, now[..., 0, 1] < 4)
    assert_array_equal(b.first, b.obs[..., 0, 1] == 0)
    assert_array_equal(b.state, b.obs[..., 0, :2])
    assert_array_equal(b.legal.argmin(-1), b.obs[..., 1] % 3)
    assert (b.action != now[..., 1] % 3).all()
    assert_array_equal(b.reward[..., 0], 1.5 * b.valid)
    assert not (b.terminated | b.truncated)[~b.valid].any()


@pytest.mark.parametrize(("fixed_length", "steps"), CASES)
def test_metrics_count_real_steps_and_finished_episodes_unscaled(fixed_length, steps):
    rollout, _, b, metrics = rollouts(fixed_length, steps)
    ended = b.terminated | b.truncated
    lengths = np.where(ended, b.obs[:, :-1, :, 0, 1] + 1, 0).sum((1, 2))
    assert_array_equal(metrics["returns"], lengths[:, None] * [1, 2])
    assert_array_equal(metrics["episodes"], ended.sum((1, 2)))
    assert_array_equal(metrics["wins"], b.terminated.sum((1, 2)))
    assert metrics["steps"].sum() == b.valid.sum() >= 20 * rollout.real_steps


def test_timeouts_can_be_treated_as_terminal():
    _, _, b, _ = rollouts(False, 9, bootstrap_timeouts=False)
    assert b.valid.all() and not b.truncated.any()
    assert b.terminated[b.obs[:, :-1, :, 0, 1] == 3].all()


def test_the_learner_reproduces_the_actors_memory():
    rollout, params, batches, _ = rollouts(False, 9, torso="gru")
    batch = jax.tree.map(lambda x: x[3], batches)
    assert batch.memory[0].any()
    memory, _ = rollout.actor.network.apply(params, batch.memory[0], batch.obs[:8], batch.first[:8])
    assert_allclose(memory, batch.memory[8], atol=1e-5)


def test_evaluation_plays_exactly_the_episodes_asked_for_to_their_ends():
    rollout, params, _, _ = rollouts(False, 9)
    play = jax.jit(lambda count: evaluate(rollout.env, rollout.actor, params, KEY, count))
    assert [play(count)["episodes"] for count in (1, 128, 129)] == [1, 128, 129]
    sums = play(6000)  # lengths 1, 2, 3, 4, 4, 4 are equally likely, and the first four win
    assert_allclose(sums["returns"] / 6000, [3, 6], rtol=0.02)
    assert_allclose(sums["wins"] / 6000, 4 / 6, atol=0.02)


def test_updates_begin_after_the_warm_up_and_cutting_a_run_changes_nothing():
    s = vdn.Settings(**TINY, updates=3, warmup_steps=40, replay_steps=64, replay="prioritised")
    trainer = vdn.build(s, Tagged(fixed_length=True))  # 16 steps an iteration
    run, start = jax.jit(trainer.run), jax.jit(trainer.init)(KEY)
    state, updates = start, []
    for count in range(6):
        state, metrics = run(state, KEY, count, count + 1, 6)
        updates.append(metrics["updates"])
    assert updates == [0, 0, 3, 3, 3, 3]
    assert same_bits(state, run(start, KEY, 0, 6, 6)[0])


def test_matd3_delays_its_actor_and_all_targets():
    settings = TINY | {"updates": 1, "warmup_steps": 0, "policy_delay": 3, "critic_size": 8}
    trainer = job_for("matd3", "toy/target", settings).trainer
    run, state, moved = jax.jit(trainer.run), jax.jit(trainer.init)(KEY), []
    for count in range(6):
        old, state = state.learner, run(state, KEY, count, count + 1, 6)[0]
        parts = [(part, field) for part in ("critic", "actor") for field in ("params", "target")]
        new = state.learner
        moved.append([not same_bits(getattr(old[p], f), getattr(new[p], f)) for p, f in parts])
    skipped = [True, False, False, False]
    assert moved == [skipped, skipped, [True] * 4] * 2


@pytest.mark.parametrize(
    ("algo", "torso", "actions"),
    [("ippo", "mlp", "continuous"), ("mappo", "gru", "discrete"), ("ippo", "mingru", "discrete")],
)
@pytest.mark.slow(every=3)
def test_ppos_first_ratio_is_one(algo, torso, actions):
    # Rollouts of 7 steps start in mid-episode, and the huge rate would expose any staleness.
    settings = TINY | {"torso": torso, "rollout_steps": 7, "epochs": 1, "minibatches": 1, "lr": 0.1}
    trainer = job_for(algo, "mpe/spread", settings, {"actions": actions, "max_steps": 5}).trainer
    start = jax.jit(trainer.init)(KEY)
    state, metrics = jax.jit(trainer.run)(start, KEY, 0, 6, 6)
    assert not same_bits(acting_params(start.learner), acting_params(state.learner))
    assert abs(metrics["mean/kl"]) < 1e-6


def test_epsilon_schedule():
    s = vdn.Settings(epsilon_start=1.0, epsilon_end=0.2, epsilon_decay=0.5)
    assert_allclose(epsilon_at(s, jnp.array([0, 0.25, 0.5, 1])), [1, 0.6, 0.2, 0.2], rtol=1e-6)
    assert_allclose(
        epsilon_at(vdn.Settings(epsilon_end=0.2, epsilon_decay=0.0), jnp.zeros(())), 0.2
    )


def test_continuous_actions_reach_the_environment_within_its_bounds():
    space = Continuous((3,), low=(0.0, 0.0, -2.0), high=(1.0, 4.0, 2.0))
    assert_allclose(to_env_action(space, jnp.array([[-7.0, 0.5, 9.0]])), [[0, 3, 2]])
