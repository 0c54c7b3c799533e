"""The iteration of algorithms without replay: collect, then pass over it in minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.base import Env
from jmarl.errors import require
from jmarl.kernels.bits import from_bits, to_bits
from jmarl.loops.actors import Actor
from jmarl.loops.evaluation import greedy_score
from jmarl.loops.rollout import Rollout
from jmarl.loops.sharding import divided
from jmarl.loops.trainer import Clock, Trainer, TrainState, acting_params, counted, run_updates
from jmarl.settings import OnPolicySettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner, Metrics, Params, gradient_step, make_optimizer

# learner, rollout -> learner, and samples: a pytree of [time, item, ...] to split by item
Prepare = Callable[[Learner, Batch], tuple[Learner, Any]]
Loss = Callable[[Params, Any], tuple[Array, Metrics]]  # params, some of those items


def on_policy(
    env: Env,
    actor: Actor,
    s: OnPolicySettings,
    init_params: Callable[[Array], Params],
    loss: Loss,
    prepare: Prepare = lambda learner, batch: (learner, batch),
    init_extra: Callable[[], Any] = lambda: None,
) -> Trainer:
    require(
        s.replay is None,
        f"algo.replay={s.replay}: this algorithm learns from each rollout as it is played and "
        "never samples from replay. iql, vdn, qmix, maddpg, matd3 and masac do.",
    )
    require(
        s.num_envs % s.minibatches == 0,
        f"algo.minibatches={s.minibatches} must divide algo.num_envs={s.num_envs}.",
    )
    rollout = Rollout(env, actor, s)

    def init(key: Array) -> TrainState:
        params = init_params(key)
        learner = Learner(params, make_optimizer(s).init(params), extra=init_extra())
        return TrainState(learner, rollout.init())

    def iterate(state: TrainState, clock: Clock) -> tuple[TrainState, Metrics]:
        play_key, learn_key = clock.play_key, clock.learn_key
        params = acting_params(state.learner)
        players, batch, played = rollout.collect(params, state.players, play_key, clock.progress)
        learner, samples = prepare(state.learner, batch)
        samples = to_bits(samples)
        items, optimizer = jax.tree.leaves(samples)[0].shape[1], make_optimizer(s, clock.progress)

        def shuffled(epoch: Array) -> Array:
            return jax.random.permutation(jax.random.fold_in(learn_key, epoch), items)

        def learn(learner: Learner, chosen: Array, place: int) -> tuple[Learner, Metrics]:
            some = jax.tree.map(lambda x: x.at[:, chosen].get(mode="promise_in_bounds"), samples)
            learner, value, metrics = gradient_step(
                learner, lambda p: loss(p, from_bits(divided(some, 1))), optimizer
            )
            return learner, counted({"loss": value} | metrics)

        order = jax.vmap(shuffled)(jnp.arange(s.epochs)).reshape(s.epochs * s.minibatches, -1)
        learner, learned = run_updates(learn, learner, order)
        return TrainState(learner, players), played | learned

    return Trainer(env, actor, init, iterate, greedy_score(env, actor), rollout.real_steps)
