"""Whole episodes, played to be scored."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env, Outcome, State
from jmarl.kernels.backend import on_cpu
from jmarl.loops.actors import to_env_action
from jmarl.loops.policy import Policy
from jmarl.loops.trainer import acting_params, repeat
from jmarl.updates.batch import align
from jmarl.updates.learner import Metrics, Params

STRETCH = 32  # steps that an accelerator plays before the host asks whether all episodes are over


class Play(NamedTuple):
    states: State
    memory: Any
    time: Array


# play, key -> play, outcome
Step = Callable[[Play, Array], tuple[Play, Outcome]]


def begin(env: Env, policy: Policy, key: Array, count: int) -> Play:
    return Play(env.initial_batch(key, count), policy.initial_memory(count), jnp.int32(0))


def play_step(
    env: Env, policy: Policy, params: Params, play: Play, key: Array, greedy: bool = True
) -> tuple[Play, Outcome]:
    """If not `greedy`, the agents explore as they did at the end of training."""
    seen = env.observe_batch(play.states)
    first = jnp.full(len(seen.obs), play.time == 0)
    noise = None if greedy else policy.noise(jax.random.fold_in(key, 1), seen.alive.shape)
    memory, choice = policy.act(params, play.memory, seen, first, noise)
    action = to_env_action(env.spec.actions, choice.action)
    states, outcome = env.advance_batch(key, play.states, action)
    return Play(states, memory, play.time + 1), outcome


def evaluate(
    env: Env, policy: Policy, params: Params, key: Array, episodes: Any, greedy: bool = True
) -> Metrics:
    """Sums over exactly `episodes` complete episodes; see `episode_totals`."""
    width, step = env.parallel_episodes, partial(play_step, env, policy, params, greedy=greedy)

    def block(index: Array, _: None) -> tuple[None, Metrics]:
        start = partial(begin, env, policy, count=width)
        totals = episode_totals(env, start, step, jax.random.fold_in(key, index))
        return None, first_episodes(totals, episodes - index * width)

    return repeat(block, None, 0, -(-episodes // width))[1]


def episode_totals(env: Env, start: Callable[[Array], Play], step: Step, key: Array) -> Metrics:
    """One episode in each environment: "returns" [env, agent], and "wins" and "info/…" [env].

    "overlong" marks those that had not ended by `spec.max_steps`, as they should have.
    """
    longest, step = env.spec.max_steps, jax.jit(step)
    stretch = 1 if on_cpu() or env.on_host else math.ceil(longest / math.ceil(longest / STRETCH))
    keys = jax.random.split(key, longest + 1)

    def earned(outcome: Outcome) -> Metrics:
        info = {f"info/{name}": x for name, x in (outcome.info or {}).items()}
        return {"returns": outcome.reward, "wins": outcome.won} | info

    def advance(_: Any, carry: Any) -> Any:
        play, running, totals = carry
        in_time = play.time < longest
        play, outcome = step(play, keys[play.time])
        counted = in_time & running
        totals = jax.tree.map(
            lambda total, x: total + jnp.where(align(counted, x), x, 0), totals, earned(outcome)
        )
        return play, running & ~(in_time & (outcome.terminated | outcome.truncated)), totals

    def unfinished(carry: Any) -> Array:
        return carry[1].any() & (carry[0].time < longest)

    play = start(keys[-1])
    like = earned(step.eval_shape(play, keys[play.time])[1])  # type: ignore[attr-defined]
    zeros = {name: jnp.zeros(x.shape) for name, x in like.items()}
    _, running, totals = jax.lax.while_loop(
        unfinished,
        partial(jax.lax.fori_loop, 0, stretch, advance),
        (play, jnp.ones(like["wins"].shape, bool), zeros),
    )
    return totals | {"overlong": running}


def first_episodes(totals: Metrics, count: Any) -> Metrics:
    """Sums over the first `count` environments, and their number as "episodes".

    The spare ones have played to their ends too, which frees an environment on the host.
    """
    wanted = jnp.arange(len(totals["wins"])) < count
    sums = {name: jnp.where(align(wanted, x), x, 0).sum(0) for name, x in totals.items()}
    return sums | {"episodes": wanted.sum()}


def greedy_score(env: Env, policy: Policy) -> Callable[..., Metrics]:
    """`evaluate` as a `Trainer`'s `score`."""

    def score(learner: Any, key: Array, episodes: Array, greedy: bool = True) -> Metrics:
        return evaluate(env, policy, acting_params(learner), key, episodes, greedy)

    return score
