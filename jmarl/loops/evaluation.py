"""Greedy play of whole episodes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env, Outcome, State
from jmarl.kernels.backend import on_cpu
from jmarl.loops.actors import Actor, to_env_action
from jmarl.loops.trainer import acting_params, repeat
from jmarl.updates.learner import Metrics, Params

STRETCH = 32  # steps that an accelerator plays before the host asks whether all episodes are over


class Play(NamedTuple):
    states: State
    memory: Any
    time: Array


def begin(env: Env, actor: Actor, key: Array, count: int) -> Play:
    return Play(env.initial_batch(key, count), actor.network.initial_memory(count), jnp.int32(0))


def greedy_step(
    env: Env, actor: Actor, params: Params, play: Play, key: Array
) -> tuple[Play, Outcome]:
    seen = env.observe_batch(play.states)
    first = jnp.full(len(seen.obs), play.time == 0)
    memory, outputs = actor.outputs(params, play.memory, seen, first)
    action = to_env_action(env.spec.actions, actor.greedy(outputs, seen.legal))
    states, outcome = env.advance_batch(key, play.states, action)
    return Play(states, memory, play.time + 1), outcome


def evaluate(env: Env, actor: Actor, params: Params, key: Array, episodes: Any) -> Metrics:
    """Sums over exactly `episodes` complete episodes: "episodes", "returns" [agent], "wins".

    "overlong" counts those that had not ended by `spec.max_steps`, as they should have.
    """
    width, longest = env.parallel_episodes, env.spec.max_steps
    stretch = 1 if on_cpu() or env.on_host else math.ceil(longest / math.ceil(longest / STRETCH))

    def block(index: Array, _: None) -> tuple[None, Metrics]:
        keys = jax.random.split(jax.random.fold_in(key, index), longest + 1)
        wanted = index * width + jnp.arange(width) < episodes

        def step(_: Any, carry: Any) -> Any:
            play, running, returns, won = carry
            in_time = play.time < longest
            play, outcome = greedy_step(env, actor, params, play, keys[play.time])
            returns += jnp.where(in_time & running[:, None], outcome.reward, 0)
            won |= in_time & running & outcome.won
            ended = in_time & (outcome.terminated | outcome.truncated)
            return play, running & ~ended, returns, won

        def unfinished(carry: Any) -> Array:
            return carry[1].any() & (carry[0].time < longest)

        play = begin(env, actor, keys[-1], width)
        returns = jnp.zeros((width, env.spec.num_agents))
        # The spare ones play to their ends too, which frees an environment on the host.
        start = play, jnp.ones_like(wanted), returns, jnp.zeros_like(wanted)
        running, returns, won = jax.lax.while_loop(
            unfinished, partial(jax.lax.fori_loop, 0, stretch, step), start
        )[1:]
        returns, won = jnp.where(wanted[:, None], returns, 0), won & wanted
        sums = {"episodes": wanted.sum(), "returns": returns.sum(0), "wins": won.sum()}
        return None, sums | {"overlong": (running & wanted).sum()}

    return repeat(block, None, 0, -(-episodes // width))[1]


def greedy_score(env: Env, actor: Actor) -> Callable[[Any, Array, Array], Metrics]:
    """`evaluate` as a `Trainer`'s `score`."""
    return lambda learner, *rest: evaluate(env, actor, acting_params(learner), *rest)
