"""Play that is kept for a dataset.

A recording is a Batch in which every array has all rows, [row, env, ...], with the environment's
own actions and each agent's unscaled reward, or the team's.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env, Observation
from jmarl.envs.spec import Continuous, EnvSpec
from jmarl.loops.actors import components_of, to_env_action
from jmarl.loops.policy import Policy
from jmarl.loops.rollout import Rollout
from jmarl.loops.trainer import Clock, Trainer, TrainState
from jmarl.settings import OnlineSettings
from jmarl.updates.batch import Batch
from jmarl.updates.choices import best_legal
from jmarl.updates.learner import Params

# memory, observations, first [env], key -> memory, actions
Behaviour = Callable[[Any, Observation, Array, Array], tuple[Any, Array]]


def random_behaviour(spec: EnvSpec) -> Behaviour:
    def act(memory: None, seen: Observation, first: Array, key: Array) -> tuple[None, Array]:
        uniform = jax.random.uniform(key, seen.legal.shape)
        if isinstance(spec.actions, Continuous):
            return None, jnp.where(seen.legal, 2 * uniform - 1, 0)
        return None, best_legal(uniform, seen.legal, components_of(spec))

    return act


def greedy_behaviour(actor: Policy, params: Params) -> Behaviour:
    def act(memory: Any, seen: Observation, first: Array, key: Array) -> tuple[Any, Array]:
        memory, choice = actor.act(params, memory, seen, first)
        return memory, choice.action

    return act


def record_episodes(env: Env, act: Behaviour, memory: Any, key: Array, count: int) -> Batch:
    """One whole episode in each of `count` environments, with its final observation.

    That is in a row that is not `valid`, so a valid last row shows an episode that went on.
    """
    spec = env.spec

    def step(carry: Any, time: Array) -> Any:
        states, memory, running = carry
        act_key, step_key = jax.random.split(jax.random.fold_in(play_key, time))
        seen, first = env.observe_batch(states), jnp.full(count, time == 0)
        memory, action = act(memory, seen, first, act_key)
        action = to_env_action(spec.actions, action)
        states, outcome = env.advance_batch(step_key, states, action)
        ended = outcome.terminated | outcome.truncated
        row = Batch(
            **seen._asdict(),
            first=first,
            action=action,
            reward=spec.learners_reward(outcome.reward),
            terminated=outcome.terminated,
            truncated=ended & ~outcome.terminated,
            valid=running,
        )
        return (states, memory, running & ~ended), row

    reset_key, play_key = jax.random.split(key)
    start = env.initial_batch(reset_key, count), memory, jnp.ones(count, bool)
    return jax.lax.scan(step, start, jnp.arange(spec.max_steps + 1))[1]


def record_iteration(
    trainer: Trainer, cfg: OnlineSettings, state: TrainState, clock: Clock
) -> Batch:
    """The rollout that `trainer.iterate(state, clock)` plays, before it is scaled or rounded."""
    assert trainer.env
    exact = dataclasses.replace(cfg, precision="float32", reward_scale=1.0, shaping_decay=0.0)
    rollout, params = (
        Rollout(trainer.env, trainer.actor, exact),
        trainer.playing(state.learner, clock),
    )
    batch = rollout.collect(params, state.players, clock.play_key, clock.progress)[1]
    action = to_env_action(trainer.env.spec.actions, batch.action)
    return jax.tree.map(
        lambda x: jnp.pad(x, [(0, len(batch.first) - len(x))] + [(0, 0)] * (x.ndim - 1)),
        batch._replace(action=action, memory=None, log_prob=None, extras=None),
    )
